"""Checks that the real SmolVLM gives Transformers' greedy reply at f32, for a photo and for a copy
of it that is stored on its side and turned by EXIF. It needs torch, torchvision and transformers.

    smolvlm.py build/backplane photo.jpg
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

ORIENTATION, TURN_CLOCKWISE = 0x0112, 6


def write_turned(photo: Path, path: Path) -> Path:
    exif = Image.Exif()
    exif[ORIENTATION] = TURN_CLOCKWISE
    upright = transformers.image_utils.load_image(str(photo))
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, progressive=True)
    return path


def compare(options: argparse.Namespace, photo: Path, scratch: Path) -> bool:
    processor = transformers.AutoProcessor.from_pretrained(options.model)
    parts = [{"type": "image"}, {"type": "text", "text": options.question}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True
    )
    image = transformers.image_utils.load_image(str(photo))
    inputs = processor(text=text, images=[image], return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()

    models = transformers.AutoModelForImageTextToText
    exact = models.from_pretrained(options.model, dtype=torch.float32).generate(
        **inputs,
        max_new_tokens=options.tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )

    command = [options.program, "run", f"hf:{options.model}", "--image", photo, "--json"]
    command += ["-p", options.question, "-n", str(options.tokens), "--logits", scratch / "rows"]
    command += ["--temp", "0", "--precision", "f32"]
    ours = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
    ids = exact.sequences[0, len(prompt) :].tolist()
    agrees: bool = ours["prompt_ids"] == prompt and ours["ids"] == ids[: len(ours["ids"])]
    agrees &= len(ids) - len(ours["ids"]) <= (ours["stop"] != "length")

    first = exact.logits[0][0].numpy()
    error = np.abs(np.fromfile(scratch / "rows", "<f4", len(first)) - first).max()
    print(f"{photo.name}: {len(prompt)} tokens; the first logits are within {error:.1e}")
    print(f"  Backplane:    {ours['text']!r}")
    print(f"  Transformers: {processor.decode(ids, skip_special_tokens=True)!r}")
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--question", default="Describe this image.")
    parser.add_argument("--tokens", type=int, default=32)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        photos = [options.photo, write_turned(options.photo, Path(name, "turned.jpg"))]
        verdicts = [compare(options, photo, Path(name)) for photo in photos]
    sys.exit(0 if all(verdicts) else "the replies differ")


if __name__ == "__main__":
    main()
