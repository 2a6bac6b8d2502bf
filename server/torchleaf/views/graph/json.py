"""The graph as JSON data."""

from __future__ import annotations

from typing import Any

from torchleaf.source.text import Span
from torchleaf.views.graph.model import Graph, Node


def as_json(graph: Graph) -> dict[str, Any]:
    return {
        "name": graph.name,
        **_place(graph.span),
        "verdict": graph.verdict,
        "findings": [
            {
                "rule": finding.rule,
                "severity": finding.severity,
                "message": finding.message,
                **_place(finding.span),
            }
            for finding in graph.findings
        ],
        "nodes": [_node(node) for node in graph.nodes],
        "edges": [
            {"from": edge.source, "to": edge.target, "gradient": edge.flow, "loops": edge.loops}
            for edge in graph.edges
        ],
    }


def _node(node: Node) -> dict[str, Any]:
    return {
        "id": node.id,
        "role": node.role,
        "name": node.name,
        "code": node.code,
        **_place(node.span),
        "device": node.device,
        "is_leaf": node.is_leaf,
        "requires_grad": node.requires_grad,
        "gets_grad": node.gets_grad,
        "subject": node.is_subject,
        "folded": node.folded,
        "module": node.module,
        "opens": list(node.opens),
        "notes": [note.text for note in node.notes],
    }


def _place(span: Span) -> dict[str, Any]:
    line, column, cell = span.position
    return {"path": span.source.path, "cell": cell, "line": line, "column": column}
