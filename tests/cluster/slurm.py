"""A real Slurm of two nodes, on loopback. The second has a dummy GPU."""

import getpass
import os
import socket

from support import wait_until
from support.services import Services, free_ports

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=3
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=DEFAULT CPUs=1 RealMemory=4000
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} Gres=gpu:a100:1
PartitionName=usual Nodes=n1,n2 Default=YES MaxTime=90
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
"""


class Slurm(Services):
    name = "slurm"
    controller = "slurmctld"

    def set_up(self):
        folder = self.folder
        for name in ("state", "n1", "n2"):
            (folder / name).mkdir()
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        settings = SETTINGS.format(host=host, user=user, folder=folder, ports=free_ports(3))
        (folder / "slurm.conf").write_text(settings)
        (folder / "gres.conf").write_text("NodeName=n2 Name=gpu Type=a100 File=/dev/null\n")
        self.variables = {"QUANTD_EXECUTOR": "slurm", "SLURM_CONF": str(folder / "slurm.conf")}
        self.environment = os.environ | self.variables | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        self.call("mungekey", "--create", "--keyfile", folder / "munge.key")
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        flags = [f"--{flag}={folder}/munge.{suffix}" for flag, suffix in files.items()]
        self.start("munged", "munged", "--foreground", "--force", *flags)
        wait_until((folder / "munge.socket").exists)
        self.start("slurmctld", "slurmctld", "-D")
        for node in ("n1", "n2"):
            self.start(node, "slurmd", "-D", "-N", node)
        idle = ("sinfo", "--noheader", "--Node", "--partition=usual", "--format=%T")
        wait_until(lambda: self.call(*idle, check=False).split() == ["idle", "idle"])

    def listed(self, job, states="all"):
        """The ids of Slurm's jobs for one of quantd's."""
        lines = self.call("squeue", "--noheader", "--states", states, "--format=%i %j").splitlines()
        return [line.split()[0] for line in lines if job["id"] in line]

    def starts(self, job):
        return len(self.listed(job))

    def is_clear_of(self, job):
        return not self.listed(job, "pending,running,completing")

    def describe(self, job):
        text = self.call("scontrol", "show", "job", self.listed(job)[0])
        return dict(word.split("=", 1) for word in text.split() if "=" in word)
