"""What people call things. A name only ever supports a presumption."""

import ast
import re

from torchleaf.source.syntax import last_name

MODEL = re.compile(
    r"(?i)(?<!num)(model|net(work)?[a-z\d]{0,2}$|net_|coder|generator|discriminator|backbone"
    r"|classifier|critic|actor|policy|teacher|student|transformer$|extractor|vgg|cnn|mlp|lstm|gru$)"
)
LAYER = re.compile(
    r"(?i)^(fc|head|classifier|features|backbone|(en|de)coder|embeddings?|(conv|layer|bn)\d*)$"
)
PART = re.compile(r"(?i)block|layer|attention|attn|norm|cell|head|unit|neck|gate|pool")
NO_MODEL = re.compile(
    r"(?i)transforms?$|augment|process|token|normali[sz]e|collate|load|save|log|print|plot|scaler"
    r"|^(get|make|build|create|init|is|has|to)_|_(fn|func|class|cls|name|path|args|config|type)$"
)
LOSS = re.compile(r"(?i)loss|criteri|^crit$|penalty|regulari[sz](er|ation)|objective")
METRIC = re.compile(r"(?i)metric|accura|acc$|eval|valid|val_|test|infer|predict|plot|log_|report")
BEST = re.compile(r"(?i)(?<![a-z])best")
COPY = re.compile(
    r"(?i)(?<![a-z])(best|target|targ|teacher|ema|old|prev|ref|reference)(?-i:(?![a-z]))"
)
LOADER = re.compile(r"(?i)loader|batches|(train|val|valid|test|data)_?(iter|queue|dl|gen)|^_?dl$")
SETTINGS = re.compile(r"(?i)(\w*_)?(args|opts?|options|cfg|conf(ig)?|settings|hparams|hps|flags)")
LABEL = re.compile(
    r"(?i)label|target|mask|(^|_)(ids?|idx|inde?x|indices|len(gth)?s?|gt|y|t|pos|tokens?|true)$"
)
OPTIMIZER = re.compile(r"(?i)^(?!.*(sched|lr_|decay)).*(optim|(^|_)(opt|solver|sgd|adam)|opt$)")
SCALER = re.compile(r"(?i)scaler")
SCHEDULE = re.compile(r"(?i)(^|_)(epoch|step|iter|iteration|world_size)s?($|_)")
ABOUT_DEVICES = re.compile("cuda|gpu|device|mps|cpu", re.IGNORECASE)


def receiver(node: ast.AST) -> str:
    """The last name of the object whose method is called."""
    return last_name(getattr(getattr(node, "func", None), "value", node))
