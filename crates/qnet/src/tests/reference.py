"""Trains on each case under the argument with autograd, from the papers' formulas, and writes what it got."""

import math
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F


def muon_direction(mean):
    """Works on the singular values themselves, where Rust multiplies matrices."""
    left, values, right = torch.linalg.svd(mean, full_matrices=False)
    values = F.normalize(values, dim=0)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return math.sqrt(max(mean.shape)) * left * values @ right


class Agent:
    def __init__(self, directory):
        recipe = tomllib.loads((directory / "recipe.toml").read_text())
        self.net, self.learner, self.opt, self.replay = (
            SimpleNamespace(**recipe[name]) for name in ["network", "learner", "optimizer", "replay"]
        )
        self.trained = {k: v.clone().requires_grad_() for k, v in load_file(directory / "trained.safetensors").items()}
        self.support = torch.linspace(-self.net.value_limit, self.net.value_limit, self.net.atoms)
        self.singular = {}
        if self.net.spectral_norm:
            names = [f"conv{index}.weight" for index in range(15) if index % 5]
            self.singular = {name: (torch.ones(len(self.trained[name])), None) for name in names}
        for _ in range(100):
            self.power_iteration()
        self.target, self.average = self.snapshot(), self.snapshot()
        betas = (self.opt.momentum_decay, self.opt.square_decay)
        self.adam = torch.optim.Adam(self.trained.values(), betas=betas, eps=self.opt.epsilon)
        self.moments = {name: (0, 0) for name in self.trained}

    def power_iteration(self):
        for name, (u, _) in self.singular.items():
            matrix = self.trained[name].detach().flatten(1)
            v = F.normalize(matrix.T @ u, dim=0)
            self.singular[name] = (F.normalize(matrix @ v, dim=0), v)

    def normalised(self):
        weights = dict(self.trained)
        for name, (u, v) in self.singular.items():
            weights[name] = weights[name] / (u @ weights[name].flatten(1) @ v)
        return weights

    def snapshot(self):
        return {name: value.detach().clone() for name, value in self.normalised().items()}

    def mix(self, x):
        """Frame differences are applied to the pixels here, and to the weights in Rust."""
        gain = self.net.frame_difference_gain
        return torch.cat([gain * (x[:, :-1] - x[:, -1:]), x[:, -1:]], 1) if gain else x

    def for_plain_frames(self, weights):
        if "conv0.weight" not in weights:
            return weights
        first = weights["conv0.weight"]
        return weights | {"conv0.weight": torch.einsum("oihw,ji->ojhw", first, self.mix(torch.eye(first.shape[1])))}

    def torso(self, w, x):
        def conv(index, x, **options):
            return F.conv2d(x, w[f"conv{index}.weight"], w[f"conv{index}.bias"], **options)

        if "input.weight" in w:
            return F.linear(x, w["input.weight"], w["input.bias"]).relu()
        x = self.mix(x.unflatten(1, (-1, 84, 84)) / 255)
        if self.net.torso != "impala":
            for index, stride in enumerate([4, 2] if self.net.torso == "dqn2013" else [4, 2, 1]):
                x = conv(index, x, stride=stride).relu()
            return x
        for stage in [0, 5, 10]:
            x = F.max_pool2d(conv(stage, x, padding=1), 3, 2, 1)
            for block in [stage + 1, stage + 3]:
                x = x + conv(block + 1, conv(block, x.relu(), padding=1).relu(), padding=1)
        return F.adaptive_max_pool2d(x.relu(), 6)

    def forward(self, w, states, noise):
        """Returns batch x actions x points, the Q-values and the quantile fractions."""
        batch, atoms = self.learner.batch_size, self.net.atoms if self.net.head == "c51" else 1
        x = self.torso(w, states.view(batch, -1))
        channels, x = x.shape[1], x.flatten(1)

        def linear(name, x, input_channels, output_cells):
            nonlocal noise
            y = F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])
            if not self.net.noisy_sigma:
                return y
            # The factors come with channels last.
            of_input, of_output, noise = noise.tensor_split([x.shape[-1], x.shape[-1] + y.shape[-1]])
            of_input = of_input.view(-1, input_channels).T.flatten()
            of_output = of_output.view(output_cells, -1).T.flatten()
            return y + F.linear(x * of_input, w[f"{name}.weight_sigma"], w[f"{name}.bias_sigma"]) * of_output

        fractions = None
        if self.net.head == "iqn":
            fractions = noise[-batch * self.net.quantiles :].view(batch, -1)
            cosines = torch.cos(math.pi * torch.arange(1, 65) * fractions[..., None])
            x = x[:, None] * F.linear(cosines, w["embedding.weight"], w["embedding.bias"]).relu()
        x = linear("hidden", x, channels, 1)
        if self.net.layer_norm:
            x = F.layer_norm(x, x.shape[-1:], w["norm.weight"], w["norm.bias"])
        x = linear("output", x.relu(), x.shape[-1], atoms)
        x = x.transpose(1, 2) if self.net.head == "iqn" else x.view(batch, -1, atoms)
        if self.net.dueling:
            x = x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True)
        return x, x.softmax(2) @ self.support if self.net.head == "c51" else x.mean(2), fractions

    def project(self, values, probabilities):
        limit, atoms = self.net.value_limit, self.net.atoms
        position = (values.clamp(-limit, limit) + limit) / (2 * limit) * (atoms - 1)
        lower = position.floor().clamp(max=atoms - 2)
        result = torch.zeros_like(probabilities).scatter_add(1, lower.long(), probabilities * (lower + 1 - position))
        return result.scatter_add(1, lower.long() + 1, probabilities * (position - lower))

    @torch.no_grad()
    def targets(self, batch, q, noise):
        config, rows = self.learner, torch.arange(len(q))
        following, next_q, _ = self.forward(self.target, batch.next_states, noise[1])
        reward = batch.returns - config.advantage_learning * (q.max(1).values - q[rows, batch.actions])
        if config.double_q:
            next_q = self.forward(self.normalised(), batch.next_states, noise[2])[1]
        policy, penalty = F.one_hot(next_q.argmax(1), q.shape[1]).float(), torch.zeros_like(q)
        if config.munchausen_alpha:
            tau = config.munchausen_tau
            now = self.forward(self.target, batch.states, noise[2])[1]
            scaled_log_policy = (now - tau * (now / tau).logsumexp(1, keepdim=True))[rows, batch.actions]
            reward = reward + config.munchausen_alpha * scaled_log_policy.clamp(config.munchausen_clip, 0)
            policy, penalty = (next_q / tau).softmax(1), tau * (next_q / tau).log_softmax(1)
        reward, discount = reward[:, None], batch.discounts[:, None]
        if self.net.head != "c51":
            return reward + discount * (policy[..., None] * (following - penalty[..., None])).sum(1)
        values = reward + discount * (self.support - (policy * penalty).sum(1, keepdim=True))
        return self.project(values, (policy[..., None] * following.softmax(2)).sum(1))

    def losses(self, batch):
        noise = batch.noise.view(3, len(batch.noise) // 3)
        outputs, q, fractions = self.forward(self.normalised(), batch.states, noise[0])
        rows, targets = torch.arange(len(q)), self.targets(batch, q, noise)
        taken, mean_q = outputs[rows, batch.actions], q[rows, batch.actions].mean()
        if self.net.head == "c51":
            losses = F.cross_entropy(taken, targets, reduction="none")
            return losses, losses, mean_q
        errors = targets[:, None, :] - taken[:, :, None]
        losses = errors**2 / 2
        if self.learner.loss == "huber":
            losses = torch.where(errors.abs() <= 1, losses, errors.abs() - 0.5)
        if fractions is not None:
            losses = losses * (fractions[..., None] - (errors < 0).float()).abs()
        return losses.mean(2).sum(1), errors.abs().mean((1, 2)), mean_q

    @torch.no_grad()
    def step(self, done):
        config, learner = self.opt, self.learner
        steps = done * learner.batch_size / self.replay.samples_per_insert
        rate = config.learning_rate * max(0.5 ** (steps / config.half_life_steps), config.final_rate_share)
        if config.kind == "adam":
            self.adam.param_groups[0]["lr"] = rate
            convolutions = [weight for weight in self.trained.values() if weight.dim() == 4 and config.muon_scale]
            before = [weight.clone() for weight in convolutions]
            self.adam.step()
            rate *= math.sqrt(1 - config.square_decay ** (done + 1)) / (1 - config.momentum_decay ** (done + 1))
            for weight, start in zip(convolutions, before, strict=True):
                direction = muon_direction(self.adam.state[weight]["exp_avg"].flatten(1))
                weight.copy_(start - rate * config.muon_scale * direction.view_as(weight))
        else:
            for name, weight in self.trained.items():
                (mean, square), decay = self.moments[name], config.square_decay
                mean, square = decay * mean + (1 - decay) * weight.grad, decay * square + (1 - decay) * weight.grad**2
                self.moments[name] = mean, square
                spread = square - mean**2 if config.kind == "centred_rmsprop" else square
                weight -= rate * weight.grad / (spread + config.epsilon).sqrt()
        self.power_iteration()
        if (done + 1) % learner.target_every_updates == 0:
            self.target = self.snapshot()
        if learner.average_rate == 1 or (done + 1) % learner.average_every_updates == 0:
            share = learner.average_rate
            self.average = {k: (1 - share) * self.average[k] + share * v for k, v in self.snapshot().items()}


def train(directory):
    agent, results = Agent(directory), {}
    series = {name: [torch.zeros(0)] for name in ["losses", "priorities", "mean_q", "norms"]}
    for done, path in enumerate(sorted(directory.glob("batch*.safetensors"))):
        batch = SimpleNamespace(**load_file(path))
        if batch.first_pixel:
            batch.states = batch.states.view(-1, 84 * 84).roll(-int(batch.first_pixel), 1).flatten()
        losses, priorities, mean_q = agent.losses(batch)
        loss = (losses * batch.weights).sum() if agent.learner.sum_loss else (losses * batch.weights).mean()
        agent.adam.zero_grad()
        loss.backward()
        if agent.opt.max_grad_norm:
            series["norms"].append(torch.nn.utils.clip_grad_norm_(agent.trained.values(), agent.opt.max_grad_norm))
        for name, value in [("losses", loss), ("priorities", priorities), ("mean_q", mean_q)]:
            series[name].append(value)
        if done == 0:
            results |= {f"gradient/{name}": weight.grad.clone() for name, weight in agent.trained.items()}
        agent.step(done)
    results |= {name: torch.hstack(values) for name, values in series.items()}
    for which, weights in [("online", agent.average), ("target", agent.target)]:
        results |= {f"{which}/{name}": value for name, value in agent.for_plain_frames(weights).items()}
    save_file(
        {name: value.detach().contiguous() for name, value in results.items()}, directory / "expected.safetensors"
    )


for case in Path(sys.argv[1]).iterdir():
    train(case)
