"""The fork server of the runtime's tests, with the libraries that only these jobs need."""

import runpy
import warnings
from contextlib import suppress
from pathlib import Path

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import datasets  # noqa: F401
    from diffusers import UNet2DConditionModel  # noqa: F401
    from transformers import LlavaForConditionalGeneration, Qwen2ForCausalLM  # noqa: F401

    with suppress(ImportError):
        import bitsandbytes  # noqa: F401
    with suppress(ImportError):
        from trl import DPOTrainer, GRPOTrainer, RewardTrainer, SFTTrainer  # noqa: F401

runpy.run_path(str(Path(__file__).parent.parent / "runtime" / "forkserver.py"), run_name="__main__")
