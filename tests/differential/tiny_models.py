"""`python tiny_models.py FOLDER` saves the models that the differential jobs load."""

import shutil
import sys
from pathlib import Path

import diffusers
import peft
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

folder = Path(sys.argv[1])
SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
TEXT = {**SIZES, "num_key_value_heads": 2, "num_hidden_layers": 2, "pad_token_id": 0, "eos_token_id": 1}

vocabulary = {word: number for number, word in enumerate("<pad> <eos> <unk> a b c".split())}
words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
)
llava = transformers.LlavaConfig(
    text_config={"model_type": "llama", **TEXT},
    vision_config={
        "model_type": "clip_vision_model",
        **SIZES,
        "num_hidden_layers": 2,
        "image_size": 8,
        "patch_size": 4,
    },
)
for name, model in {
    "text": transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**TEXT, tie_word_embeddings=True)),
    "vision": transformers.LlavaForConditionalGeneration(llava),
}.items():
    model.save_pretrained(folder / name)
    tokenizer.save_pretrained(folder / name)

base = transformers.AutoModelForCausalLM.from_pretrained(str(folder / "text"))
peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"])).save_pretrained(folder / "adapter")
for part in ("text", "adapter"):
    shutil.copytree(folder / part, folder / "both", dirs_exist_ok=True)

four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
if "bitsandbytes" in sys.modules:
    packed = transformers.AutoModelForCausalLM.from_pretrained(folder / "text", quantization_config=four_bits)
    packed.save_pretrained(folder / "packed")

# A cache of the hub's kind, for a repository that exists nowhere else.
repository, commit = folder / "cache" / "models--nobody--tiny", "0" * 40
shutil.copytree(folder / "text", repository / "snapshots" / commit)
(repository / "refs").mkdir()
(repository / "refs" / "main").write_text(commit)

diffusers.UNet2DConditionModel(
    block_out_channels=(8, 8),
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    layers_per_block=1,
    norm_num_groups=2,
    cross_attention_dim=8,
    attention_head_dim=2,
).save_pretrained(folder / "diffusion" / "unet")
