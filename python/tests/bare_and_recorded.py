"""Fails unless operators that are made of others give the same with the recorder as without."""

import torch

from graphwarden import _torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
library = torch.library.Library("recorded", "DEF")
library.define("square(Tensor x) -> Tensor")
library.impl("square", lambda x: x @ x, DEVICE.upper())


@torch.library.custom_op("recorded::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x @ x @ x


def results():
    torch.manual_seed(0)
    x, z = torch.randn(3, 3).to(DEVICE), torch.randn(3, 3, dtype=torch.cfloat).to(DEVICE)
    yield torch.linalg.pinv(z)
    with torch.inference_mode():
        yield torch.fft.hfft(z)
    with torch.autocast(DEVICE):
        yield torch.nn.functional.bilinear(x, x, x.expand(3, 3, 3))
        yield torch.linalg.pinv(x) if DEVICE == "cuda" else torch.pinverse(x)
        yield from (cube(x), torch.ops.recorded.square(x))
        with torch.inference_mode():
            yield torch.linalg.multi_dot([x, x, x])
            yield torch.linalg.matrix_power(x, 3)
    torch._foreach_add_([x], 1)
    yield torch.tensor(x._version)
    torch.ops.recorded.square(x.requires_grad_()).sum().backward()
    yield x.grad


bare = list(results())
_torch.watch()
torch.testing.assert_close(list(results()), bare, rtol=0, atol=0)
