"""Fails unless operators that are made of others give the same with the recorder as without."""

import torch

from graphwarden import _torch

library = torch.library.Library("recorded", "DEF")
library.define("square(Tensor x) -> Tensor")
library.impl("square", lambda x: x @ x, "CPU")


@torch.library.custom_op("recorded::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x @ x @ x


def results():
    torch.manual_seed(0)
    x, z = torch.randn(3, 3), torch.randn(3, 3, dtype=torch.cfloat)
    yield torch.linalg.pinv(z)
    with torch.inference_mode():
        yield torch.fft.hfft(z)
    with torch.autocast("cpu"):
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
