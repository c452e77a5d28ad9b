"""What a lab calls its columns."""

import re


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# These are searched for in a name.
RECEIVED = _words(
    r"receiv|receipt|rec'?d|log(ged)?[ _-]?in|logged|regist|arriv|creat|submit|eingang|"
    r"r[ée]cep|re[çc]u|recib"
)
STATUS = _words(r"stat(us|e|ut)|estado|valid|^quality$|verdict|approv|review|qualifier|flag")
VALID = _words(
    r"^(is|result|sample|test)?[ _.-]*(valid\w*|approved|accepted|authori[sz]ed|verified|usable|"
    r"used?|included?|gültig|válid[oa])([ _](result|sample|status|flag))?\??$"
)
NOT_VALID = _words(
    r"^(is|result|sample|test)?[ _.-]*(invalid\w*|not valid|reject(ed)?|cancell?ed|void(ed)?|"
    r"excluded?|deleted|discard(ed)?|ignored?|outlier|ungültig|storn\w+)"
    r"([ _](result|sample|flag))?\??$"
)
OF_THE_LAB = _words(r"\b(lab|lims|sample|result)|^(status|comments?|remarks?)$")
SPECIFICATION = _words(r"spec\b|specif|limit")
# Who or what measured, or which repeat it was. None of these makes a result another stream's.
REPLICATE = _words(
    r"^rep\b|repl|repeat|duplic|retest|^run\b|trial|inject|aliquot|determin|analyst|operator|"
    r"technic|chemist|user|\bby$|instrument|wiederh|prüfer"
)
SHIFT = _words(r"shift|crew|schicht|turno")
