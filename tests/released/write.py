"""Saves what users save, with the package that is on the path: python -m released.write FOLDER.

Run it once, from a checkout of the release that the folder stands for. Never run it again for that
folder: test_stored.py opens those files with every later release.
"""

import pickle
import re
import sys
import zipfile
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map

import torch_layoutops as lo


class Direct(nn.Module):
    def forward(self, x):
        n, c, h, w = x.shape
        x = lo.pad(x, (2, -2, -1, 1), ("circular", "constant"), 5.0)
        tokens = lo.unfold(x, 3, padding="same", stride=2, layout="nlc")
        x = lo.fold(tokens, (h, w), 3, padding="same", stride=2, reduce="mean", layout="nlc")
        packed = lo.transdata(x, "NCHW", "FRACTAL_NZ", c0=16)
        return lo.confusion_transpose(packed, "NZ2ND_0213", (n, c, h, w))


def stock_model():
    return nn.Sequential(
        nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"),
        nn.CircularPad2d((1, -1, 2, -2)),
        nn.Unfold(2),
        nn.Conv1d(8, 8, 3, padding=1, padding_mode="circular"),
        nn.Fold((4, 5), 2),
    )


def twins():
    return nn.Sequential(
        lo.nn.Unfold(3, padding="same", layout="nlc"),
        lo.nn.Fold((4, 5), 3, padding="same", reduce="mean", layout="nlc"),
        lo.nn.TransData("NCHW", "NC1HWC0", c0=4),
    )


class Standardised(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight * 2, self.bias, padding=self.padding)


class Boundaries(nn.Module):
    def forward(self, x):
        x = lo.pad(x, (1, 0, 1, 1), ("reflect", "symmetric"))
        x = lo.pad(x, (1, 1, 1, 1), ("circular", "pole"))
        window = {"kernel_size": 3, "padding": 1, "padding_mode": ("replicate", "circular")}
        x = lo.fold(lo.unfold(x, **window), x.shape[-2:], **window)
        x = lo.from_pixels(x.abs().clamp(max=255).byte().flatten(1, 2)[:, :15], "NV12", pad=(1, 1))
        return lo.transdata(x, "ND", "FRACTAL_ZZ"), lo.transdata(x, "ND", "FRACTAL_Z")


def whole_numbers(model):
    """They add exactly on every host."""
    for parameter in model.parameters():
        parameter.data = torch.randint(-3, 4, parameter.shape).float()
    return model


def with_modes():
    model = nn.Sequential(
        nn.Conv2d(2, 2, 3, padding=1),
        nn.MaxPool2d(3, 1, 1),
        Standardised(2, 2, 3, padding=1),
        nn.ConvTranspose2d(2, 2, 3, padding=1),
    )
    return lo.convert(whole_numbers(model), padding_mode=("zeros", "circular"), save_memory=True)


def twins_with_modes():
    window = {"kernel_size": 3, "padding": 1, "padding_mode": ("reflect", "circular")}
    return whole_numbers(
        nn.Sequential(
            lo.nn.Conv2d(2, 2, **window),
            lo.nn.ConvTranspose2d(2, 2, **window),
            lo.nn.Unfold(**window),
            lo.nn.Fold((4, 5), reduce="mean", **window),
        )
    )


def holding_patched_functions():
    """A module that stored F's functions while they were patched."""
    module = nn.Identity()
    with lo.patch():
        module.steps = [
            partial(F.pad, pad=(1, 1, 0, 0), mode="circular"),
            partial(F.unfold, kernel_size=2),
            partial(F.fold, output_size=(4, 7), kernel_size=2),
        ]
        return module, pickle.dumps(module)


def save_script(module, path):
    """Leaves out the source maps, which hold the writer's paths."""
    torch.jit.save(module, path)
    with zipfile.ZipFile(path) as whole:
        kept = {name: whole.read(name) for name in whole.namelist() if "debug_pkl" not in name}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in kept.items():
            archive.writestr(name, data)


def main(folder):
    torch.manual_seed(0)
    x, results = torch.randint(-9, 10, (2, 2, 4, 5)).float(), {}
    stock = whole_numbers(stock_model())
    converted = lo.convert(pickle.loads(pickle.dumps(stock)))
    pad = lo.nn.CircularPad2d(
        1, mode=("circular", "constant"), value=5, memory_format=torch.channels_last
    )
    saved = {
        "converted.pt": (converted, torch.save),
        "twins.pt": (twins(), torch.save),
        "traced_by_fx.pt": (torch.fx.symbolic_trace(twins()), torch.save),
        "pad.pickle": (pad, lambda module, path: path.write_bytes(pickle.dumps(module))),
        "twins.jit": (torch.jit.script(nn.Sequential(pad, lo.nn.Unfold(2))), save_script),
        "with_modes.pt": (with_modes(), torch.save),
        "twins_with_modes.pt": (twins_with_modes(), torch.save),
        "twins_with_modes.jit": (torch.jit.script(twins_with_modes()), save_script),
        "convs_by_fx.pt": (torch.fx.symbolic_trace(twins_with_modes()), torch.save),
    }
    for name, (module, save) in saved.items():
        save(module, folder / name)
        results[name] = module(x).detach()

    holder, pickled = holding_patched_functions()
    (folder / "patched_functions.pickle").write_bytes(pickled)
    results["patched_functions.pickle"] = holder.steps[2](holder.steps[1](holder.steps[0](x)))

    programs = {"direct.pt2": Direct(), "converted.pt2": converted, "boundaries.pt2": Boundaries()}
    for name, module in programs.items():
        program = torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds the writer's paths
        torch.export.save(program, folder / name)
        results[name] = tree_map(torch.Tensor.detach, module(x))
    torch.save({"input": x, **results}, folder / "results.pt")

    checkout = Path(lo.__file__).parents[1]
    with (folder / "manual.txt").open("w") as manual:
        for page in [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]:
            code = "".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
            if "import torch_layoutops as lo" in code and "npu_sim" not in code:
                manual.write(f"# page: {page.name}\n{code}")


if __name__ == "__main__":
    from released.write import main  # so that pickles name this module's classes by its name

    main(Path(sys.argv[1]))
