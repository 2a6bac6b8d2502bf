"""What people call things. A name only ever supports a presumption."""

import ast
import re
from functools import lru_cache

from torchleaf.source.syntax import last_name


class _Pattern:
    """The same few names are asked about again and again, so the answers are kept."""

    def __init__(self, pattern: str) -> None:
        compiled = re.compile(pattern)
        self.search = lru_cache(1024)(compiled.search)
        self.fullmatch = lru_cache(1024)(compiled.fullmatch)


MODEL = _Pattern(
    r"(?i)(?<!num)(model|net(work)?[a-z\d]{0,2}$|net_|coder|generator|discriminator|backbone"
    r"|classifier|critic|actor|policy|teacher|student|transformer$|extractor|vgg|cnn|mlp|lstm|gru$)"
)
LAYER = _Pattern(
    r"(?i)^(fc|head|classifier|features|backbone|(en|de)coder|embeddings?|(conv|layer|bn)\d*)$"
)
PART = _Pattern(r"(?i)block|layer|attention|attn|norm|cell|head|unit|neck|gate|pool")
NO_MODEL = _Pattern(
    r"(?i)transforms?$|augment|process|token|normali[sz]e|collate|load|save|log|print|plot|scaler"
    r"|^(get|make|build|create|init|is|has|to)_|_(fn|func|class|cls|name|path|args|config|type)$"
)
LOSS = _Pattern(r"(?i)loss|criteri|^crit$|penalty|regulari[sz](er|ation)|objective")
METRIC = _Pattern(r"(?i)metric|accura|acc$|eval|valid|val_|test|infer|predict|plot|log_|report")
BEST = _Pattern(r"(?i)(?<![a-z])best")
COPY = _Pattern(
    r"(?i)(?<![a-z])(best|target|targ|teacher|ema|old|prev|ref|reference)(?-i:(?![a-z]))"
)
LOADER = _Pattern(r"(?i)loader|batches|(train|val|valid|test|data)_?(iter|queue|dl|gen)|^_?dl$")
SETTINGS = _Pattern(r"(?i)(\w*_)?(args|opts?|options|cfg|conf(ig)?|settings|hparams|hps|flags)")
LABEL = _Pattern(
    r"(?i)label|target|mask|(^|_)(ids?|idx|inde?x|indices|len(gth)?s?|gt|y|t|pos|tokens?|true)$"
)
OPTIMIZER = _Pattern(r"(?i)^(?!.*(sched|lr_|decay)).*(optim|(^|_)(opt|solver|sgd|adam)|opt$)")
SCALER = _Pattern(r"(?i)scaler")
SCHEDULE = _Pattern(r"(?i)(^|_)(epoch|step|iter|iteration|world_size)s?($|_)")
ABOUT_DEVICES = _Pattern(r"(?i)cuda|gpu|device|mps|cpu")


def receiver(node: ast.AST) -> str:
    """The last name of the object whose method is called."""
    return last_name(getattr(getattr(node, "func", None), "value", node))
