"""Runs without an error, and trains only a part of the model."""

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 16)
        self.blocks = nn.ModuleList(nn.Linear(16, 16) for _ in range(12))
        self.gate = nn.Linear(16, 1)
        self.pool = nn.Linear(16, 16)
        self.head = nn.Linear(16, 5)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = x + block(x).relu()
        return self.head(x * (self.gate(x) > 0))


net = Tagger()
for name, parameter in net.named_parameters():
    if name.startswith(("embed", "blocks.0.", "blocks.1.")):
        parameter.requires_grad = False
optimizer = torch.optim.Adam(net.parameters())
net.head = nn.Linear(16, 9)

for _ in range(10):
    optimizer.zero_grad()
    net(torch.randint(100, (8,))).logsumexp(1).mean().backward()
    optimizer.step()
