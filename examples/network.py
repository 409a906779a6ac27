"""Tune a torch network's 11,000 weights from its outputs alone, so that no example gets worse.

A digit classifier is in use, and scans with a smudge begin to arrive. Its loss on those is to fall, under one limit
for each of 1,000 clean scans: that scan's loss may not rise by more than a little. No gradient is taken after the
first training, as if the network were behind an API. The data is scikit-learn's copy of UCI's handwritten digits, by
E. Alpaydin and C. Kaynak (1998).

usage: network.py [--backend torch:cuda] [--steps 400]
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy

from zo_plugins import minimize

CLEAN, SMUDGED = 1000, 300  # scans; the other 497 are the test
ALLOWED_RISE = 0.05  # in a scan's loss: 5% less probability for the right digit
EVALUATIONS_PER_STEP = 33

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--backend", default="torch")
parser.add_argument("--steps", type=int, default=400)
arguments = parser.parse_args()
device = arguments.backend.removeprefix("torch").removeprefix(":") or "cpu"

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
scans, labels = torch.tensor(digits.data / 16)[order].float().to(device), torch.tensor(digits.target)[order].to(device)
smudged = scans.clone()
smudged[:, 24:40] += 0.8  # two of the eight rows of pixels
old, new, test = slice(CLEAN), slice(CLEAN, CLEAN + SMUDGED), slice(CLEAN + SMUDGED, None)

network = torch.nn.Sequential(torch.nn.Linear(64, 150), torch.nn.Tanh(), torch.nn.Linear(150, 10)).to(device)
trainer = torch.optim.Adam(network.parameters(), lr=0.01, weight_decay=1e-3)
for _ in range(200):
    trainer.zero_grad()
    cross_entropy(network(scans[old]), labels[old]).backward()
    trainer.step()
start = {name: weight.detach() for name, weight in network.named_parameters()}


def outputs(weights, inputs):
    weights = {name: torch.as_tensor(weight, device=device).float() for name, weight in weights.items()}
    return torch.func.functional_call(network, weights, inputs)


def losses(weights, inputs, answers):
    return cross_entropy(outputs(weights, inputs), answers, reduction="none")


before = losses(start, scans[old], labels[old])


def evaluate(weights):
    rises = losses(weights, scans[old], labels[old]) - before
    return losses(weights, smudged[new], labels[new]).mean(), {"regression": rises - ALLOWED_RISE}


def accuracy(weights, inputs):
    return (outputs(weights, inputs[test]).argmax(dim=1) == labels[test]).float().mean()


result = minimize(
    torch.vmap(evaluate),  # all the probes of a step in one call
    start,
    bounds=dict.fromkeys(start, (-2, 2)),
    method="adszog",
    vectorized=True,
    backend=arguments.backend,
    max_evals=arguments.steps * EVALUATIONS_PER_STEP,
    seed=0,
)
print(f"{len(result.x):,} weights, {result.nfev:,} evaluations, {'feasible' if result.feasible else 'infeasible'}")
for name, weights in (("before", start), ("after", result.params)):
    loss, limits = evaluate(weights)
    print(
        f"{name}: loss {loss:.3f} on smudged scans, largest rise {limits['regression'].max() + ALLOWED_RISE:.3f}; "
        f"test accuracy {accuracy(weights, smudged):.1%} smudged, {accuracy(weights, scans):.1%} clean"
    )
