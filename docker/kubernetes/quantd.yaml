# quantd's server, whose workers are Jobs beside it. docs/cluster.md has the steps.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: quantd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quantd
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quantd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quantd}
subjects:
  - {kind: ServiceAccount, name: quantd}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: quantd
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: quantd
data:
  worker.json: |
    {
      "spec": {
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {
          "runAsNonRoot": true, "runAsUser": 10001, "runAsGroup": 10001,
          "seccompProfile": {"type": "RuntimeDefault"}
        },
        "containers": [{
          "name": "worker",
          "image": "quantd:cuda",
          "resources": {"requests": {"cpu": "4"}},
          "securityContext": {
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]}
          },
          "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "tmp", "mountPath": "/tmp"}]
        }],
        "volumes": [
          {"name": "data", "persistentVolumeClaim": {"claimName": "quantd"}},
          {"name": "tmp", "emptyDir": {}}
        ]
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quantd
spec:
  replicas: 1
  strategy:
    type: Recreate # a data folder has one server
  selector:
    matchLabels: {app.kubernetes.io/name: quantd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: quantd}
    spec:
      serviceAccountName: quantd
      enableServiceLinks: false # they would set QUANTD_PORT to a URL
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: quantd
          image: quantd:cuda
          args: [serve, --executor, kubernetes, --worker-template, /etc/quantd/worker.json]
          env:
            - name: QUANTD_TOKEN
              valueFrom:
                secretKeyRef: {name: quantd, key: token}
            - name: NVIDIA_VISIBLE_DEVICES # the server itself takes no GPU
              value: void
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: template, mountPath: /etc/quantd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: quantd}
        - name: template
          configMap: {name: quantd}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: quantd
spec:
  selector: {app.kubernetes.io/name: quantd}
  ports:
    - {name: http, port: 8080, targetPort: http}
