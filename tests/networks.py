"""Small networks, and the files that people save them in."""

import io

import torch
from torch import nn

EXAMPLE = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def pickled(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return file.getvalue()


def exported(model):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (EXAMPLE,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]), file)
    return file.getvalue()


def trained(build, images, labels, run=lambda network, pixels: network(pixels), steps=100):
    """On the first 300 images. The rate falls to nothing, or the result would hang on the processor's rounding."""
    torch.manual_seed(0)
    optimiser = torch.optim.Adam((network := build()).train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps)
    for chosen in torch.randint(300, (steps, 32)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(run(network, images[chosen]), labels[chosen]).backward()
        optimiser.step()
        schedule.step()
    return network.eval()
