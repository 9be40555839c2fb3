"""TrainStep against PyTorch's own steps, in f64 unless the dtype is the point."""

import copy
import io
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint
from twins import Loss, Twins, assert_same_gradients, eager_step

import gradplan
from gradplan.torch import TrainStep


@pytest.fixture(autouse=True)
def seeded_in_f64():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def regression(*layers):
    net = nn.Sequential(*(layers or (nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))))
    return Loss(lambda self, x, y: F.mse_loss(self.net(x), y), net=net)


def batch(size=5):
    return torch.randn(size, 4), torch.randn(size, 2)


# ---- Optimizers ----

OPTIMIZERS = [
    partial(optim.SGD, momentum=0.9, dampening=0.3, maximize=True),
    partial(optim.SGD, momentum=0.9, nesterov=True),
    partial(optim.Adam, amsgrad=True),
    partial(optim.AdamW, betas=(0.8, 0.9), fused=True),
    partial(optim.RMSprop, momentum=0.5, centered=True),
    partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.2),
    partial(optim.Adadelta, rho=0.8),
    optim.Adamax,
    partial(optim.NAdam, decoupled_weight_decay=True),
    partial(optim.RAdam, betas=(0.9, 0.9)),
]


def in_two_groups(kind, model):
    first, second = (list(layer.parameters()) for layer in (model.net[0], model.net[2]))
    groups = [{"params": first, "weight_decay": 0.1}, {"params": second, "lr": 0.03}]
    return kind(groups, lr=0.01, weight_decay=0)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_optimizer_takes_pytorchs_steps_and_can_change_hands(kind):
    twins = Twins(regression(), partial(in_two_groups, kind), tolerance=1e-7)
    twins.train(*batch(), steps=8)
    x, y = batch()
    for model, optimizer in twins.both():
        eager_step(model, optimizer, x, y)
    twins.train(*batch(), steps=2)

    saved = io.BytesIO()
    torch.save(twins.our_optimizer.state_dict(), saved)
    twins.train(*batch())
    for _, optimizer in twins.both():
        saved.seek(0)
        optimizer.load_state_dict(torch.load(saved))
    twins.train(*batch())
    assert twins.step.compiles == 1


@pytest.mark.parametrize("scaling", [None, "match_rms_adamw"])
def test_muon_trains_the_matrices_and_adamw_the_rest(scaling):
    def optimizers_of(model):
        matrices, others = ([p for p in model.parameters() if p.dim() == n] for n in (2, 1))
        return [optim.Muon(matrices, lr=0.02, adjust_lr_fn=scaling), optim.AdamW(others)]

    ours = regression().float()
    theirs, (x, y) = copy.deepcopy(ours), (each.float() for each in batch(16))
    step, eager = TrainStep(ours, optimizers_of(ours)), optimizers_of(theirs)
    for _ in range(3):
        step(x, y)
        theirs.zero_grad()
        theirs(x, y).backward()
        for optimizer in eager:
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [optim.AdamW, partial(optim.SGD, momentum=0.9, weight_decay=0.1)])
def test_schedules_of_rate_momentum_and_decay_share_one_plan(kind):
    twins = Twins(regression(), lambda model: kind(model.parameters()))
    schedulers = [lr_scheduler.OneCycleLR(each, 0.1, total_steps=6) for _, each in twins.both()]
    for _ in range(5):
        twins.train(*batch())
        for scheduler in schedulers:
            scheduler.step()
            scheduler.optimizer.param_groups[0]["weight_decay"] *= 2
    assert twins.step.compiles == 1


def test_other_settings_and_a_tensor_for_a_rate_are_followed():
    twins = Twins(regression(), lambda model: optim.Adam(model.parameters(), torch.tensor(0.1)))
    for change in {}, {"eps": 0.1}, {"weight_decay": 0.5}:
        for _, optimizer in twins.both():
            optimizer.param_groups[0].update(change)
            optimizer.param_groups[0]["lr"].mul_(0.5)
        twins.train(*batch())


def test_the_mean_of_accumulated_gradients_is_clipped_across_groups():
    how = {"accumulate": 3, "clip_value": 0.2, "clip_norm": 0.3}
    twins = Twins(regression(), partial(in_two_groups, optim.Adam), **how)
    for _ in range(2):
        twins.their_optimizer.zero_grad()
        for x, y in map(batch, (5, 5, 3)):
            twins.step(x, y)
            (twins.theirs(x, y) / 3).backward()
        nn.utils.clip_grad_value_(twins.theirs.parameters(), 0.2)
        nn.utils.clip_grad_norm_(twins.theirs.parameters(), 0.3)
        twins.their_optimizer.step()
        twins.assert_same_state()


def test_bf16_parameters_keep_bf16_state():
    twins = Twins(regression().bfloat16(), lambda m: optim.Adam(m.parameters(), 0.01), 0.03)
    twins.train(*(each.bfloat16() for each in batch()), steps=3)


# ---- What changes between steps ----


def test_frozen_tied_unused_and_thawed_weights():
    model = regression(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 2))
    model.net[2].weight, model.unused = model.net[0].weight, nn.Linear(2, 2)
    model.net[3].requires_grad_(False)
    twins = Twins(model, lambda m: optim.AdamW(m.parameters(), 0.1))
    twins.train(*batch(), steps=2)
    for each, _ in twins.both():
        each.net[3].weight.data.mul_(2)  # which no version counter sees
        each.net[0].bias.data = torch.ones(4)
    twins.train(*batch())
    for each, _ in twins.both():
        each.net[3].requires_grad_(True)
    twins.train(*batch(), steps=2)


def test_sizes_strides_and_modes_change_and_buffers_follow():
    model = regression(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Linear(6, 2))
    twins = Twins(model, lambda m: optim.SGD(m.parameters(), 0.1, 0.9))
    for size in 5, 3, 5, 3:
        twins.train(*batch(size))
    assert twins.step.compiles == 2
    twins.train(torch.randn(4, 5).T, torch.randn(5, 4)[:, ::2], steps=2)
    for each, _ in twins.both():
        each.eval()
    twins.train(*batch())


def test_a_closure_is_traced_again_when_its_variables_change():
    weight, scale = nn.Parameter(torch.ones(())), 1.0

    def scaled(x):
        return x * scale

    step = TrainStep(lambda x: scaled(weight * x).sum(), optim.SGD([weight], 1))
    step(torch.ones(1))
    scale = 10.0
    assert step(torch.ones(1)) == 0
    assert weight == -10


def test_a_batch_and_its_results_may_be_nested():
    net = nn.Linear(4, 2)

    def loss_of(data, *, reduction):
        y = net(data["x"])
        return {"best": y.argmax(1), "loss": F.mse_loss(y, data["y"], reduction=reduction), "n": 3}

    step, data = (
        TrainStep(loss_of, optim.SGD(net.parameters(), 0.1)),
        dict(zip("xy", batch(), strict=True)),
    )
    for reduction in "sum", "mean", "mean":
        expected = loss_of(data, reduction=reduction)
        torch.testing.assert_close(step(data, reduction=reduction), expected)


def test_state_that_is_assigned_to_an_attribute_is_carried_on():
    def loss_of(self, x, y):
        out, state = self.lstm(x[None], self.state)
        self.state = tuple(each.detach() for each in state)
        self.mean = 0.9 * self.mean + 0.1 * out.detach().mean()
        return F.mse_loss(out[0] - self.mean, y)

    state = torch.zeros(1, 1, 2), torch.zeros(1, 1, 2)
    model = Loss(loss_of, lstm=nn.LSTM(4, 2, batch_first=True), state=state)
    model.register_buffer("mean", torch.zeros(()))
    twins = Twins(model)
    twins.train(*batch(), steps=3)
    twins.assert_close(twins.ours.state, twins.theirs.state)
    assert twins.step.compiles == 1


def test_dropout_is_new_in_each_step_and_follows_the_seed():
    weight = nn.Parameter(torch.ones(2, 16, 8))

    def loss_of(x):
        y = F.dropout(F.scaled_dot_product_attention(x, x, weight, dropout_p=0.5), 0.25)
        return y.sum(), y

    step, x, results = TrainStep(loss_of, optim.SGD([weight], 0)), torch.zeros(2, 16, 8), []
    for seed in 1, 2, 1:
        torch.manual_seed(seed)
        results += [step(x)[1], step(x)[1]]
    assert len({tuple(y.flatten().tolist()) for y in results}) == 4
    assert torch.stack(results).mean().item() == pytest.approx(1, abs=0.1)
    assert "attention_grad" in step.describe()


def test_autocast():
    def loss_of(self, x, y):
        return F.mse_loss(guess := self.net(x), y), guess  # the second is bf16

    twins = Twins(Loss(loss_of, net=regression().net).float(), tolerance=0.02)
    x, y = (each.float() for each in batch())
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            twins.train(x, y)


# ---- Forward passes ----


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, grad):
        return -grad


def in_place(self, x):
    y, out = self.net(x), torch.zeros(5, 6)
    row = out[1]
    out[:, 1:5] = y
    out.T[0].add_(y[:, 0])
    out.view(-1)[::4].mul_(2)
    x = x.clone()
    x.split(2, 1)[1].sin_()
    y.unsqueeze_(0).transpose_(0, 1).relu_()
    torch.add(x, 1, out=(shifted := torch.empty(5, 4)))
    return out.square().sum() + row.sum() + (y[:, 0] * shifted).sum()


def stopped(self, x):
    y = self.net(x)
    with torch.no_grad():
        target = self.net(y)
    return (y * target + y.detach() * y + y.data.exp()).sum()


def clipped_behind_autograd(self, x):
    y = self.net(x) + 0
    y.data.clamp_(-0.1, 0.1)
    return y.square().sum()


def hooked(self, x):
    y = self.net(x)
    y.register_hook(lambda grad: grad * 3)
    return y.square().sum()


def penalized(forward, self, x):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(forward(self, x).sum(), x, create_graph=True)
    (curve,) = torch.autograd.grad(slope.square().sum(), x, create_graph=True)
    return slope.square().sum() + curve.sum()


def validated(self, x):
    return -torch.distributions.Normal(self.net(x), x.exp()).log_prob(x).mean()


def with_constants(self, x):
    chosen = torch.arange(5) % 2 == 0
    if torch.rand([]) < 0 or not chosen.any():
        return x.sum()
    return (self.net(x)[chosen.nonzero()[:, 0]] * torch.tensor([1.0, 2, 3, 4])).sum()


def ctc(self, x):
    scores = self.net(torch.stack([x, -x], 1)).log_softmax(2)
    padded = F.ctc_loss(scores, torch.tensor([[1, 1], [3, 0]]), [5, 4], [2, 1])
    lengths = torch.tensor([5, 3]), torch.tensor([1, 2])
    return padded + F.ctc_loss(scores, torch.tensor([2, 3, 1]), *lengths, reduction="sum")


def saturated(self, x):
    return F.binary_cross_entropy(torch.sigmoid(self.net(x) * 200), (x > 0).double())


FORWARDS = {
    "in_place": in_place,
    "stopped": stopped,
    "clipped_behind_autograd": clipped_behind_autograd,
    "hooked": hooked,
    "own_backward": lambda self, x: (Reverse.apply(self.net(x) * 3) * x).sum(),
    "checkpoint": lambda self, x: checkpoint(self.net, x, use_reentrant=False).square().sum(),
    "inner_gradient": partial(
        penalized, lambda self, x: F.layer_norm(self.net(x).tanh(), [4]) ** 3
    ),
    "jacobian": lambda self, x: torch.func.vmap(torch.func.jacrev(self.net))(x).square().sum(),
    "validated": validated,
    "with_constants": with_constants,
    "ctc": ctc,
    "saturated": saturated,
}


@pytest.mark.parametrize("name", FORWARDS)
def test_a_forward_pass_has_pytorchs_gradients(name):
    assert_same_gradients(Loss(FORWARDS[name], net=nn.Linear(4, 4)), [torch.randn(5, 4)], 1e-9)


def recurrent(self, x):
    y, state = self.net(x)
    return y.sin().sum() + sum(each.square().sum() for each in state)


def looked_up(self, x):
    return self.net((x[0].abs() * 2).long().clamp(max=4)).sin().sum()


def attending(self, x):
    mask = nn.Transformer.generate_square_subsequent_mask(x.shape[0])
    return self.net(x, x, x, attn_mask=mask)[0].sin().sum()


LAYERS = {
    "lstm": (recurrent, lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)),
    "projected_lstm": (recurrent, lambda: nn.LSTM(4, 3, proj_size=2, bias=False)),
    "gru": (recurrent, lambda: nn.GRU(4, 3, 2)),
    "rnn": (recurrent, lambda: nn.RNN(4, 3, nonlinearity="relu")),
    "gradient_of_gru": (partial(penalized, recurrent), lambda: nn.GRU(4, 2)),
    "cell": (lambda self, x: self.net(x[0])[0].sum(), lambda: nn.LSTMCell(4, 3)),
    "attention": (attending, lambda: nn.MultiheadAttention(4, 2)),
    "embedding": (looked_up, lambda: nn.Embedding(5, 3, padding_idx=1)),
    "embedding_by_count": (looked_up, lambda: nn.Embedding(5, 3, scale_grad_by_freq=True)),
    "bag": (looked_up, lambda: nn.EmbeddingBag(5, 3, mode="max", padding_idx=1)),
    "spectral_norm": (recurrent, lambda: nn.utils.spectral_norm(nn.GRU(4, 3), "weight_hh_l0")),
    "instance_norm": (
        lambda self, x: self.net(x).sin().sum(),
        lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_pytorchs_gradients(name):
    forward, make = LAYERS[name]
    assert_same_gradients(Loss(forward, net=make()), [torch.randn(9, 3, 4)], 1e-9)


def test_a_write_to_the_batch_reaches_the_caller():
    x = torch.ones(5, 4)
    Twins(Loss(lambda self, x: self.net(x.mul_(2)).sum(), net=nn.Linear(4, 4))).step(x)
    assert (x == 2).all()


# ---- Failures ----


@pytest.mark.parametrize(
    ("forward", "op", "code"),
    [
        (lambda y: y[y > 0].sum(), "aten.index", "y[y > 0]"),
        (lambda y: y.sum() * y.max().item(), "aten._local_scalar_dense", ".item()"),
        (lambda y: torch.special.bessel_j0(y.detach()).sum() + y.sum(), "bessel_j0", "+ y.sum()"),
    ],
)
def test_what_cannot_be_compiled_is_named_with_its_line(forward, op, code):
    twins = Twins(Loss(lambda self, x: forward(self.net(x)), net=nn.Linear(4, 4)))
    with pytest.raises(gradplan.Unsupported) as caught:
        twins.step(torch.randn(5, 4))
    assert all(part in str(caught.value) for part in (op, code, __file__))
    twins.assert_same_state()


def test_dropout_is_refused_where_a_traced_backward_pass_would_draw_it_again():
    def loss_of(self, x):
        return Reverse.apply(checkpoint(self.net, x, use_reentrant=False)).sum()

    twins = Twins(Loss(loss_of, net=nn.Sequential(nn.Linear(4, 4), nn.Dropout())))
    with pytest.raises(gradplan.Unsupported, match="draw it again"):
        twins.step(torch.randn(5, 4))


def test_a_failed_run_changes_nothing():
    model = Loss(lambda self, x, y: F.cross_entropy(self.net(x), y), net=nn.BatchNorm1d(4))
    twins = Twins(model, lambda m: optim.Adam(m.parameters()))
    twins.train(torch.randn(2, 4), torch.tensor([0, 3]))
    with pytest.raises(IndexError, match="class label"):
        twins.step(torch.randn(2, 4), torch.tensor([0, 4]))
    twins.assert_same_state()


def test_misuse_is_explained():
    model = regression()
    sgd = optim.SGD(model.parameters())
    with pytest.raises(gradplan.Unsupported, match="LBFGS"):
        TrainStep(model, optim.LBFGS(model.parameters()))
    with pytest.raises(ValueError, match=r"the loss is torch\.float64\[5, 2\]"):
        TrainStep(model.net, sgd)(batch()[0])
    with pytest.raises(ValueError, match="no gradient for any"):
        TrainStep(regression(), sgd)(*batch())
    with pytest.raises(ValueError, match="calls backward"):
        TrainStep(lambda *xy: (loss := model(*xy), loss.backward()), sgd)(*batch())
    assert all(param.grad is None for param in model.parameters())
    model.net[2].bias.data = model.net[0].bias.data[:2]
    with pytest.raises(gradplan.Unsupported, match="share memory"):
        TrainStep(model, sgd)(*batch())
