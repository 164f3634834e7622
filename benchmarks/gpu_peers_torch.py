"""The workloads of loops/ and kernels/ in PyTorch, each run in four ways.

A workload takes the JSON program's inputs and constants by name, does once what depends on the
constants alone, and returns a call that gives the program's outputs in order.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from gpu_peers_interface import Arrays, Framework, Prepared
from torch import Tensor
from torch.nn import functional

State = tuple[Tensor, ...]
Step = Callable[..., State]
Run = Callable[[], State]


@dataclass(frozen=True)
class Mode:
    device: str
    compiled: bool
    graphed: bool

    def fuse(self, step: Step) -> Step:
        if not self.compiled:
            return step
        # A rehearsal traces the same code, but Inductor's C++ would say nothing of its Triton.
        backend = "inductor" if self.device == "cuda" else "aot_eager"
        compiled: Step = torch.compile(step, fullgraph=True, dynamic=False, backend=backend)
        return compiled

    def capture(self, run: Run) -> Run:
        """A counted loop is captured whole, so that it costs the host one replay."""
        if not self.graphed or self.device != "cuda":
            return run
        warm_up = torch.cuda.Stream()
        warm_up.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up):
            for _ in range(3):
                run()
        torch.cuda.current_stream().wait_stream(warm_up)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = run()

        # A graph holds only addresses. The default keeps alive the tensors that `run` reads.
        def replay(_captured: Run = run) -> State:
            graph.replay()
            return outputs

        return replay

    def once(self, step: Step) -> Run:
        return self.capture(self.fuse(step))

    def repeat(self, trips: int, start: State, step: Step) -> Run:
        fused = self.fuse(step)
        return self.capture(
            lambda: functools.reduce(lambda now, _: fused(*now), range(trips), start)
        )

    def do_while(self, start: Run, step: Step) -> Run:
        """`step` gives whether to go on, and then the next state. The host reads the first."""
        if self.graphed:
            return self.replay_while(start, step)
        fused = self.fuse(step)

        def run() -> State:
            again, *state = fused(*start())
            while again.item():
                again, *state = fused(*state)
            return tuple(state)

        return run

    def replay_while(self, start: Run, step: Step) -> Run:
        state = tuple(tensor.clone() for tensor in start())

        def store(values: State) -> State:
            return tuple(held.copy_(value) for held, value in zip(state, values, strict=True))

        def step_in_place() -> State:
            results = step(*state)
            store(results[1:])
            return results[:1]

        begin = self.capture(lambda: store(start()))
        trip = self.once(step_in_place)

        def run() -> State:
            begin()
            while trip()[0].item():
                pass
            return state

        return run


def jacobi(t: SimpleNamespace, mode: Mode) -> Run:
    weight, tolerance = float(t.weight), float(t.tolerance)

    def sweep(u: Tensor) -> State:
        padded = functional.pad(u, (1, 1, 1, 1))
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        new = (around + t.source) * weight
        return (new - u).abs().max() > tolerance, new

    return mode.do_while(lambda: (t.start,), sweep)


def conjugate_gradients(t: SimpleNamespace, mode: Mode) -> Run:
    b, zeros, tolerance = t.b[:, 0], t.start[:, 0], float(t.tolerance)
    matrix = (t.noise + t.noise.T) / t.size.sqrt() + t.shift * torch.eye(len(b), device=b.device)
    goal = torch.zeros_like(t.tolerance)

    def start() -> State:
        norm = b @ b
        torch.mul(norm, tolerance, out=goal)
        return zeros, b, b.clone(), norm

    def step(x: Tensor, r: Tensor, p: Tensor, norm: Tensor) -> State:
        image = matrix @ p
        alpha = norm / (p @ image)
        r = torch.addcmul(r, alpha, image, value=-1)
        new_norm = r @ r
        direction = torch.addcmul(r, new_norm / norm, p)
        return new_norm > goal, torch.addcmul(x, alpha, p), r, direction, new_norm

    solve = mode.do_while(start, step)
    return lambda: (solve()[0][:, None],)


def newton(t: SimpleNamespace, mode: Mode) -> Run:
    tolerance = float(t.tolerance)

    def step(x: Tensor) -> State:
        error = x - t.eccentricity * x.sin() - t.mean_anomaly
        change = error / (1 - t.eccentricity * x.cos())
        return change.abs().max() > tolerance, x - change

    return mode.do_while(lambda: (t.start,), step)


def k_means(t: SimpleNamespace, mode: Mode) -> Run:
    def step(centers: Tensor) -> State:
        distance = torch.addmm(centers.square().sum(1), t.points, centers.T, beta=0.5, alpha=-1)
        members = (t.labels == distance.argmin(1)).float()
        return (members @ t.points / members.sum(1, keepdim=True).clamp(min=1),)

    return mode.repeat(int(t.rounds), (t.start,), step)


def contact_solver(t: SimpleNamespace, mode: Mode) -> Run:
    first, second, relaxation = t.first[:, 0], t.second[:, 0], float(t.relaxation)

    def step(velocity: Tensor, impulse: Tensor) -> State:
        relative = velocity.index_select(0, first) - velocity.index_select(0, second)
        new = impulse.sub((relative * t.normal).sum(1, keepdim=True), alpha=relaxation).relu()
        push = (new - impulse) * t.normal
        return velocity.index_add(0, first, push).index_add_(0, second, push, alpha=-1), new

    return mode.repeat(int(t.passes), (t.free_velocity, t.start), step)


def lstm(t: SimpleNamespace, mode: Mode) -> Run:
    width = t.x.shape[-1]
    order = [0, 2, 3, 1]  # ONNX's gates are i, o, f, c, and PyTorch's are i, f, c, o
    layer = torch.nn.LSTM(width, width, device=t.x.device).eval().requires_grad_(False)
    values = t.input_gates, t.state_gates, t.bias[:4], t.bias[4:]
    for parameter, value in zip(layer.parameters(), values, strict=True):
        parameter.copy_(value[order].flatten(0, 1))

    def whole_layer() -> State:
        y, (last, _) = layer(t.x)
        return y[:, None], last

    if not mode.compiled:
        return mode.capture(whole_layer)

    # torch.compile does not look into nn.LSTM, so it gets the cell.
    from_input, from_state, *biases = (parameter.clone() for parameter in layer.parameters())
    bias, zeros = biases[0] + biases[1], torch.zeros_like(t.x[0])

    def cell(projected: Tensor, hidden: Tensor, memory: Tensor) -> State:
        i, f, c, o = torch.addmm(projected, hidden, from_state.T).chunk(4, 1)
        memory = f.sigmoid() * memory + i.sigmoid() * c.tanh()
        return o.sigmoid() * memory.tanh(), memory

    fused = mode.fuse(cell)

    def cell_by_cell() -> State:
        hidden, memory, history = zeros, zeros.clone(), []
        for projected in functional.linear(t.x, from_input, bias):
            hidden, memory = fused(projected, hidden, memory)
            history.append(hidden)
        return torch.stack(history)[:, None], hidden[None]

    return mode.capture(cell_by_cell)


def greedy_decoding(t: SimpleNamespace, mode: Mode) -> Run:
    heads, scale, shape = int(t.query_shape[0]), float(t.scale), t.gain.shape
    to_all = torch.cat([t.to_query, t.to_key, t.to_value], 1)
    slots = [slot.clone() for slot in t.slots[:, None]]
    # Each run writes a slot before it attends to it, so the caches need no clearing.
    keys, values = t.empty.clone(), t.empty.clone()

    def by_head(rows: Tensor) -> Tensor:
        return rows.view(1, len(rows), heads, -1).transpose(1, 2)

    def step(token: Tensor, slot: Tensor) -> State:
        x = t.embedding[token] + t.positions[slot]
        query, key, value = (functional.layer_norm(x, shape, t.gain) @ to_all).chunk(3, 1)
        keys.index_copy_(0, slot, key)
        values.index_copy_(0, slot, value)
        attended = functional.scaled_dot_product_attention(
            by_head(query), by_head(keys), by_head(values), (t.slots <= slot)[None], scale=scale
        )
        x = torch.addmm(x, attended.reshape(1, -1), t.from_heads)
        x = torch.addmm(x, functional.gelu(functional.layer_norm(x, shape, t.gain) @ t.up), t.down)
        return ((x @ t.to_logits).argmax(1),)

    fused = mode.fuse(step)

    def decode() -> State:
        tokens = [t.prompt]
        for slot in slots:
            tokens += fused(tokens[-1], slot)
        return (torch.stack(tokens[1:]),)

    return mode.capture(decode)


def elementwise_chain(t: SimpleNamespace, mode: Mode) -> Run:
    def chain() -> State:
        residual = (t.x * t.y + 0.5).tanh() * t.y.sigmoid() + t.x
        return (residual / (residual.abs() + 1).sqrt(),)

    return mode.once(chain)


def non_zero(t: SimpleNamespace, mode: Mode) -> Run:
    if not (mode.compiled or mode.graphed):
        return lambda: (t.mask.nonzero().T.contiguous(),)
    # A graph needs the count beforehand, as Lockstep's bound output does.
    count = int(t.mask.sum())
    return mode.once(lambda: (torch.nonzero_static(t.mask, size=count).T.contiguous(),))


WORKLOADS: dict[str, Callable[[SimpleNamespace, Mode], Run]] = {
    "jacobi": jacobi,
    "conjugate_gradients": conjugate_gradients,
    "newton": newton,
    "k_means": k_means,
    "contact_solver": contact_solver,
    "lstm": lstm,
    "greedy_decoding": greedy_decoding,
    "elementwise_chain": elementwise_chain,
    "non_zero": non_zero,
    "softmax": lambda t, mode: mode.once(lambda: (t.x.softmax(-1),)),
    "layer_normalization": lambda t, mode: mode.once(
        lambda: (functional.layer_norm(t.x, t.scale.shape, t.scale, t.bias),)
    ),
    "reduction": lambda t, mode: mode.once(lambda: (t.x.sum(1, keepdim=True),)),
    "transpose": lambda t, mode: mode.once(lambda: (t.x.T.contiguous(),)),
    "matmul": lambda t, mode: mode.once(lambda: (t.a @ t.b,)),
}


class PyTorch(Framework):
    def __init__(self, on_gpu: bool) -> None:
        if on_gpu and not torch.cuda.is_available():
            raise RuntimeError(f"PyTorch {torch.__version__} sees no GPU")
        self.device = "cuda" if on_gpu else "cpu"
        where = torch.cuda.get_device_name() if on_gpu else "the CPU"
        self.description = f"PyTorch {torch.__version__} on {where}"
        self.wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
        torch.set_grad_enabled(False)
        # Every side computes in full f32. Only cuDNN uses TF32 unasked.
        torch.backends.cudnn.allow_tf32 = False

    def prepare(self, workload: str, way: str, arrays: Arrays) -> Prepared:
        tensors = {name: torch.tensor(array, device=self.device) for name, array in arrays.items()}
        mode = Mode(self.device, compiled="compile" in way, graphed="graph" in way)
        run = WORKLOADS[workload](SimpleNamespace(**tensors), mode)

        def run_to_end() -> None:
            run()
            self.wait()

        return Prepared(run_to_end, lambda: [output.cpu().numpy() for output in run()])

    def forget_compiled(self) -> None:
        """Workloads share code, and torch.compile limits how often one function is compiled."""
        torch.compiler.reset()

    def copier(self, size: int) -> Callable[[], object]:
        source = torch.randint(256, (size,), dtype=torch.uint8, device=self.device)
        target = torch.empty_like(source)
        return lambda: (target.copy_(source), self.wait())
