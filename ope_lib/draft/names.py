"""Patterns for the names of columns, in lower case with underscores between words."""

# For each role, the likeliest first.
ROLES = {
    "action": [
        "action",
        "(?:logged_|chosen_|shown_)?(?:action|arm|treatment|variant)(?:_?id|_name|_taken)?",
        "(?:item|offer|banner|article|creative|ad|recommendation)(?:_?id|_name|_shown)?",
    ],
    "reward": [
        "reward",
        r"(?!\w*(?:expect|pred|estim|_hat))\w*reward\w*|outcome",
        "(?:is_|has_)?(?:click(?:s|ed)?|conver(?:ted|sions?)|purchase[sd]?|bought|visit|opened)",
        "revenue|profit|margin|spend",
    ],
    "propensity": [
        "propensity",
        r"(?:\w*(?:action|log|logged|logging|behaviou?r)_)?propensity(?:_?score)?|p_?score",
        "(?:action_|logging_|logged_|behaviou?r_)?prob(?:a|ability)?|p_(?:shown|logged|log)|p",
        r"\w*propensity\w*",
    ],
    "id": ["(?:event|decision|request|impression|row)_?id", "id|uuid"],
    "position": ["position|slot"],
    "time": [r"(?:event_|decision_)?(?:timestamp|time|datetime|ts)|\w+ed_at", "(?:event_)?date|dt"],
    "eligible": ["(?:eligible|available)(?:_actions)?"],
}
_WORD = r"(?:.*[_.])?(?:{})s?(?:[_.\d].*)?"
AN_ID = _WORD.format("id|uuid|guid|key|hash")
# The word all but ends the name: tenure_days is a context, and tenure_gained may not be.
BEFORE = (
    r"(?:.*[_.])?(?:age|sex|gender|country|region|city|device|platform|language|tenure|recency"
    r"|history)s?(?:_(?:type|group|band|code|name|segment|days|months|years))?[_\d]*"
    r"|(?:.*[_.])?(?:prior|prev|previous)(?:[_.\d].*)?"
)
SERIES = _WORD.format(r"feat|context|(?:feature|[xf])_?\d+")
AFTER = _WORD.format(
    "reward|outcome|result|label|target|y|click|clicked|conversion|converted|revenue|profit|spend"
    "|cost|latency|duration|dwell|rating|refund|refunded|churn|churned|success|error|after|post|next"
)
# Labels of what a user did, which event logs also call an action.
RESPONSES = "click(?:ed)?|purchased?|bought|conver(?:ted|sion)|add.?to.?cart"
# As often what a decision is about, such as the item that is priced.
THING = ROLES["action"][-1]
# Labels of an action: the first are sure signs, and the second are seen in features too.
CONTROLS = r"control|ctrl|hold.?out|placebo|treat(?:ed|ment)?.{0,2}|variant.+", "a|none|no[ _-].+"
