"""Adapts SmolLM2-135M-Instruct to masked diffusion, and saves the LoRA adapter.

adapt.py STEPS OUT_FOLDER

As in Dream, attention runs both ways and position i is predicted from the output at i - 1, so the
model starts from what it knows of next tokens. Half the rows are word problems and half are novels.
"""

import math
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

from problems import problems

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
MASK, END = 16, 2  # the first is <empty_output>, which ordinary text never has
ROWS, LENGTH, RATE, WARM_UP = 4, 104, 2e-3, 30  # rows of each kind in a step
NOVELS = Path(__file__).parents[2] / "corpora/prose-calibration.txt"

steps, out = int(sys.argv[1]), sys.argv[2]
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(BASE)
asked = problems(ROWS * steps, seed=3)
prompts, answers = (tokenizer([r[k] for r in asked]).input_ids for k in ("prompt", "completion"))
solved = torch.tensor(
    [(p + a + [END] * LENGTH)[:LENGTH] for p, a in zip(prompts, answers, strict=True)]
)
prose = torch.tensor(tokenizer(NOVELS.read_text(), verbose=False).input_ids)

base = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.bfloat16, attn_implementation="eager")
model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
for layer in base.model.layers:
    layer.compile()
trained = [each for each in model.parameters() if each.requires_grad]
optimizer = torch.optim.AdamW(trained, betas=(0.9, 0.98), weight_decay=0, fused=True)


def batch(step):
    """Returns the tokens, and which of them to mask."""
    mine = slice(ROWS * step, ROWS * (step + 1))
    spans = torch.randint(len(prose) - LENGTH, (ROWS, 1)) + torch.arange(LENGTH)
    ids = torch.cat([solved[mine], prose[spans]])
    given = torch.tensor([*map(len, prompts[mine]), *torch.randint(2, 48, (ROWS,))])[:, None]
    # Decoding mostly moves from left to right, so in some rows the start is already written.
    given += torch.randint(40, given.shape) * (torch.rand(given.shape) < 0.4)
    masked = (torch.rand(ids.shape) < 1.1 * torch.rand(given.shape)) & (
        torch.arange(LENGTH) > given
    )
    return ids, masked.scatter(1, given, True)


shown = torch.zeros(2)
for step in range(steps):
    ids, masked = batch(step)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = base.model(
            inputs_embeds=base.model.embed_tokens(ids.masked_fill(masked, MASK)).requires_grad_(),
            attention_mask=torch.zeros(1, 1, LENGTH, LENGTH, dtype=torch.bfloat16),
            use_cache=False,
        ).last_hidden_state
        logits = base.lm_head(hidden[masked.roll(-1, 1)])
    nats = torch.zeros(ids.shape).masked_scatter(
        masked, cross_entropy(logits.float(), ids[masked], reduction="none")
    )
    per_row = nats.sum(1) / masked.sum(1).clamp(min=12)
    # Word problems soon have far the smaller loss, and would stop improving.
    (per_row[:ROWS].sum() + 0.3 * per_row[ROWS:].sum()).backward()
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimizer.param_groups[0]["lr"] = RATE * min((step + 1) / WARM_UP, math.sqrt(1 - step / steps))
    optimizer.step()
    optimizer.zero_grad()
    shown += per_row.detach().view(2, ROWS).mean(1) / 20
    if step % 20 == 19:
        print(f"step {step + 1}: {shown[0]:.3f} on problems, {shown[1]:.3f} on novels", flush=True)
        shown.zero_()
    if step % 200 == 199 or step == steps - 1:
        halved = {name: each.bfloat16() for name, each in model.state_dict().items()}
        model.save_pretrained(out, state_dict=halved)
