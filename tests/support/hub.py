"""Points Hugging Face's libraries at a daemon, for a while. They are imported only on use."""

import os
from contextlib import contextmanager
from unittest import mock


def hub_variables(daemon, cache):
    """What a user would set, and what keeps the libraries from going anywhere else."""
    return {
        "HF_ENDPOINT": daemon.url,
        "HF_TOKEN": daemon.token,
        "HF_HOME": str(cache),
        "HF_HUB_CACHE": str(cache / "hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def hub_at(daemon, cache):
    """Inside, `quantd/NAME` is the daemon's artifact, in this process and in those it starts.

    The libraries read their variables at import, so what they made of them is replaced too.
    """
    import huggingface_hub
    from huggingface_hub import constants, hf_api
    from transformers import dynamic_module_utils
    from transformers.utils import hub

    variables = hub_variables(daemon, cache)
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.multiple(
            constants,
            ENDPOINT=daemon.url,
            HUGGINGFACE_CO_URL_TEMPLATE=daemon.url + "/{repo_id}/resolve/{revision}/{filename}",
            HF_HUB_CACHE=variables["HF_HUB_CACHE"],
            HF_HUB_OFFLINE=False,
            HF_HUB_DISABLE_TELEMETRY=True,
        ),
        mock.patch.object(hf_api.api, "endpoint", daemon.url),
        mock.patch.object(hub, "_hf_api", None),
        mock.patch.object(dynamic_module_utils, "HF_MODULES_CACHE", str(cache / "modules")),
    ):
        huggingface_hub.close_session()  # it holds the proxy settings
        try:
            yield
        finally:
            huggingface_hub.close_session()
