"""torch.compile(backend="gradplan"), against eager PyTorch."""

import copy
import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor

import opinfo
import pytest
import torch
import torch.nn.functional as F
from models import Pair, assert_near, compiled, step
from torch import nn, randn

from gradplan import c
from gradplan.torch import FallbackWarning, backend
from gradplan.torch.ops.table import TABLE


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch._dynamo.reset()
    backend._warned.clear()


def cnn():
    block = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)
    return nn.Sequential(*block, nn.Conv2d(8, 8, 2), nn.Flatten(), nn.Linear(32, 5))


def encoder(dropout=0.0):
    return nn.TransformerEncoderLayer(32, 2, 64, dropout, "gelu", batch_first=True)


def mlp():
    return nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 4))


def test_training_then_inference():
    pair = Pair(cnn())
    for _ in range(2):
        pair.check_step(randn(4, 3, 8, 8))
    assert pair.ours[1].num_batches_tracked == 2
    pair.ours.eval(), pair.theirs.eval()
    pair.check_forward(randn(4, 3, 8, 8).contiguous(memory_format=torch.channels_last))


def test_batches_and_lengths_that_change():
    pair = Pair(encoder(), dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, length in (3, 7), (5, 7), (2, 19), (3, 7):
            pair.check_step(randn(batch, length, 32))


def test_numbers_that_change():
    def f(x, count, factor):
        return x[:, :count].sum(1) * factor / x.shape[0] ** 0.5, count * 2

    run, x = compiled(f), randn(3, 9)
    for count, factor in (2, 0.5), (3, 1.5), (5, -2.0), (3, 0.25):
        torch.testing.assert_close(run(x, count, factor), f(x, count, factor))


def test_any_strides():
    base = randn(6, 8, 10)
    views = base, base.permute(2, 0, 1), base[1:, ::2, 3:], base[:, :1].expand(6, 4, 10), base[:0]
    run = compiled(lambda x: x.sin() * 2 + x.sum(0), dynamic=False)
    for x in views * 2:
        y, expected = run(x), x.sin() * 2 + x.sum(0)
        torch.testing.assert_close(y, expected, check_stride=True)


def test_writes_to_inputs_and_views():
    def f(x, cache):
        y = x * 2
        y[1].add_(1)
        y.t()[0].zero_()
        cache[2:4].copy_(y[:2])
        x.mul_(3)
        return y, y[1:], x.t()

    ours, theirs = ([torch.arange(12.0).view(4, 3), torch.zeros(9, 6)[:, ::2]] for _ in "ab")
    results = compiled(f)(*ours)
    torch.testing.assert_close([results, ours], [f(*theirs), theirs])
    y, rows, turned = results
    assert (rows.data_ptr(), turned.data_ptr()) == (y[1].data_ptr(), ours[0].data_ptr())


def test_one_tensor_in_every_role():
    x = randn(1, 2, 8, 8, requires_grad=True)

    def f(x):
        return F.scaled_dot_product_attention(x, x, x).sum() + F.conv2d(x, x).sum()

    assert_near(*(torch.autograd.grad(run(x), x) for run in (compiled(f), f)))


@pytest.mark.parametrize("options", [{}, {"frozen": True}])
def test_a_changed_weight_is_never_stale(options):
    module, x = mlp().requires_grad_(False), randn(32, 64)
    run, weight = compiled(module, **options), module[0].weight
    changes = [
        lambda: None,
        lambda: weight.mul_(2),
        lambda: module.load_state_dict(mlp().state_dict()),
        lambda: setattr(weight, "data", randn(256, 64)),
        lambda: setattr(module[0], "weight", nn.Parameter(randn(256, 64), False)),
    ]
    if not options:
        changes += [lambda: module[0].weight.data.neg_(), lambda: module[2].weight.numpy().fill(1)]
    for change in changes:
        change()
        assert_near(run(x), module(x))


def test_autocast():
    pair = Pair(nn.Sequential(encoder(), nn.Linear(32, 4)))
    with torch.autocast("cpu", torch.bfloat16):
        pair.check_step(randn(2, 9, 32), tolerance=0.03)


def test_dropout_follows_the_seed():
    x = torch.ones(2, 5000, requires_grad=True)
    run = compiled(lambda x: torch.stack([F.dropout(x[0], 0.25), F.dropout(x[1], 0.25)]))
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x), first)
    assert not torch.equal(first, second)
    assert not torch.equal(*first)
    assert abs((first == 0).float().mean() - 0.25) < 0.02
    assert abs(first.mean() - 1) < 0.03
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_attention_draws_one_mask_for_both_passes():
    """With v = I, the result is the weights after dropout, which gives the mask away."""
    q, k, bias = (randn(2, 2, 16, 16, requires_grad=True) for _ in range(3))
    v = torch.eye(16).repeat(2, 2, 1, 1).requires_grad_()
    y = compiled(lambda *xs: F.scaled_dot_product_attention(*xs, dropout_p=0.5))(q, k, v, bias)
    assert 0.4 < (y == 0).float().mean() < 0.6
    expected = ((q @ k.mT / 4 + bias).softmax(-1) * (y != 0) * 2) @ v
    grads = [torch.autograd.grad(each.sin().sum(), [q, k, v, bias]) for each in (y, expected)]
    assert_near([y, grads[0]], [expected, grads[1]])


def test_random_tensors_have_their_distributions():
    def draw(p):
        n = p.shape[0]
        return [
            *(torch.rand(n), torch.randn(n), torch.randint(3, 9, [n]), torch.bernoulli(p)),
            *(torch.empty(n).uniform_(-3, 1), torch.normal(p, 2), torch.empty(n).exponential_(2)),
            *(torch.empty(n).bernoulli_(0.7), torch.randperm(n) / n),
        ]

    p = torch.full([40000], 0.2)
    for ours, theirs in zip(compiled(draw)(p), draw(p), strict=True):
        moments = [torch.stack(torch.std_mean(x.float())) for x in (ours, theirs)]
        torch.testing.assert_close(*moments, atol=0.04, rtol=0.02)


def test_checkpointing():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)

    Pair(Checkpointed(*mlp())).check_step(randn(5, 64))


def lacking(x):
    return torch.special.i1e(x.t().exp()).t().cos() + torch.special.i1e(x)


def test_an_op_that_we_lack_runs_in_pytorch_with_one_warning():
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for x in randn(3, 4), randn(5, 4).double():
            assert_near(compiled(lacking, fallback=True)(x), lacking(x))
    (message,) = [str(w.message) for w in warned if w.category is FallbackWarning]
    assert "aten.special_i1e" in message
    assert "in lacking" in message


def test_or_is_an_error():
    with pytest.raises(Exception, match=r"cannot compile aten\.special_i1e"):
        compiled(lacking)(randn(3, 4))
    with pytest.raises(Exception, match=r"unknown options \['falback'\]"):
        compiled(lambda x: x + 1, falback=True)(randn(3))


@pytest.mark.filterwarnings("ignore::gradplan.torch.FallbackWarning")
def test_sizes_that_depend_on_data():
    def f(x):
        return (x[x > 0] * 2).softmax(0), x.sum()

    run = torch.compile(f, backend="gradplan", fullgraph=True)
    for x in randn(9), randn(9), -torch.ones(9), torch.eye(9)[0]:
        torch.testing.assert_close(run(x), f(x))


def test_failed_runs_raise():
    lookup = compiled(nn.Embedding(5, 3))
    with pytest.raises(IndexError, match="embedding"):
        lookup(torch.tensor([1, 5]))
    with pytest.raises(RuntimeError, match="positive definite"):
        compiled(lambda a: torch.linalg.cholesky(a))(-torch.eye(3))


def test_threads_forks_and_workers():
    module, x = mlp().requires_grad_(False), randn(512, 64)
    run = compiled(module)
    run(x)
    with ThreadPoolExecutor(4) as pool:
        for i, y in enumerate(pool.map(lambda i: run(x + i), range(20))):
            assert_near(y, module(x + i))

    expected = module(x)
    loader = torch.utils.data.DataLoader([x] * 2, None, num_workers=2, collate_fn=run, timeout=60)
    assert_near(list(loader), [expected] * 2)

    child = multiprocessing.get_context("fork").Process(target=run, args=[x])  # keeps its threads
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def train_as_rank(rank, store):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    layers = [part for _ in range(3) for part in (nn.Linear(600, 600), nn.Tanh())]  # 1.4 MB each
    module, batches = nn.Sequential(*layers), randn(2, 8, 600)
    alone = copy.deepcopy(module)
    run = compiled(nn.parallel.DistributedDataParallel(module, bucket_cap_mb=1))
    expected = zip(*(copy.deepcopy(step(alone, alone, x)[1]) for x in batches), strict=True)
    means = [sum(grads) / 2 for grads in expected]
    for _ in range(2):
        assert_near(step(run, module, batches[rank])[1], means)


@pytest.mark.slow
def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_rank, (tmp_path / "store",), 2)


@pytest.mark.parametrize(
    "name",
    [
        *("div.floor_rounding", "index_add", "var_mean", "scatter_reduce.amax", "linalg.solve"),
        "logdet",
        *(f"nn.functional.{name}" for name in ("conv_transpose2d", "group_norm", "cross_entropy")),
    ],
)
def test_some_of_opinfo(name):
    assert opinfo.run_entry(name, count=2) == ("compiled", "")


@pytest.mark.parametrize("op", [torch.ops.aten.gelu.default, torch.ops.aten.gelu_backward.default])
def test_opinfo_would_see_a_wrong_translation(op, monkeypatch):
    right = TABLE[op]
    monkeypatch.setitem(TABLE, op, lambda *args, **how: c.mul(right(*args, **how), 1.01))
    assert opinfo.run_entry("nn.functional.gelu", count=1)[0] == "wrong"


def test_a_channels_last_input_has_a_gradient_like_it():
    def pooled(x):
        return F.adaptive_max_pool2d(F.pad(x, (1, 2, 2, 1), "reflect"), (4, 5), True)

    x = randn(2, 8, 7, 9).round().contiguous(memory_format=torch.channels_last).requires_grad_()
    ours, theirs = (
        [y, places, *torch.autograd.grad(y.sum(), x)]
        for y, places in (compiled(pooled)(x), pooled(x))
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert ours[2].stride() == x.stride()


def test_a_saved_tensor_that_is_named_as_strided():
    """Pooling a channels-last image to one pixel restrides it, and the next layer saves that."""
    layers = nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 4, 1), nn.Flatten()
    pair = Pair(nn.Sequential(*layers).to(memory_format=torch.channels_last))
    pair.check_step(randn(2, 3, 6, 6).contiguous(memory_format=torch.channels_last))
