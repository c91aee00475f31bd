"""Reads from a live DistributedDataParallel which parameters were trainable when it wrapped them."""

from typing import Any

from freezelint.probes.snapshot import Identities
from freezelint.records.state import Wrapper


def wrapped_state(ddp: Any, identities: Identities) -> Wrapper | None:
    """None while the flags still agree with the wrapper."""
    if not hasattr(ddp, "reducer") or getattr(ddp, "_use_python_reducer", False):
        return None
    ignored = getattr(ddp, "parameters_to_ignore", ())
    managed = [tensor for name, tensor in ddp.module.named_parameters() if name not in ignored]
    now = [tensor for tensor in managed if tensor.requires_grad]
    log = ddp._get_ddp_logging_data()
    if (log["num_parameter_tensors"], log["total_parameter_size_bytes"]) == (len(now), sum(t.nbytes for t in now)):
        return None
    # The only list of the reducer's parameters comes with a set of gradient buffers, so it is asked for last.
    reduced = {id(tensor) for bucket in ddp.reducer._get_zeros_like_grad_buckets() for tensor in bucket.parameters()}
    return Wrapper(
        "DDP",
        None,
        [identities.of(tensor) for tensor in managed if id(tensor) in reduced],
        [identities.of(tensor) for tensor in managed if id(tensor) not in reduced],
        tolerates_freezing=bool(ddp.find_unused_parameters or ddp.static_graph),
    )
