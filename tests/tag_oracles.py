"""Tags by one regular expression for each keyword, and by dictionaries. They share no code with tastemill."""

import math
import re
from collections import Counter, defaultdict

LETTER = r"[^\W_\u4e00-\u9fff]"


def count(keyword, text):
    words = r"[\s-]+".join(map(re.escape, re.split(r"[\s-]+", keyword)))
    before = rf"(?<!{LETTER})" * bool(re.match(LETTER, keyword))
    after = rf"(?!{LETTER})" * bool(re.match(LETTER, keyword[-1]))
    return len(re.findall(rf"{before}(?={words}{after})", text, re.IGNORECASE))


def damping(*texts):
    return math.sqrt(max(1, sum(len(re.findall(rf"{LETTER}+|[\u4e00-\u9fff]", text)) for text in texts) / 10))


def item_tags(tags, titles, reviews=()):
    """`tags` is {(theme, tag): (keywords, excluded words)}, `titles` {item: text}, and `reviews` are (item, text)."""
    said = defaultdict(list)
    for item, text in reviews:
        said[item].append(text)
    items, strengths = {*titles, *said}, Counter()
    for tag, (keywords, excluded) in tags.items():
        open_items = [item for item in items if not any(count(word, titles.get(item, "")) for word in excluded)]
        for keyword in keywords:
            amounts = {}
            for item in open_items:
                title = titles.get(item, "")
                in_reviews = sum(count(keyword, t) for t in said[item] if not any(count(word, t) for word in excluded))
                if (in_title := count(keyword, title)) or in_reviews:
                    amounts[item] = 3 * in_title / damping(title) + in_reviews / damping(*said[item])
            for item, amount in amounts.items():
                strengths[item, *tag] += amount * math.log(1 + len(items) / len(amounts)) / math.log(1 + len(items))
    return sorted((*key, 10 * strength / (strength + 2)) for key, strength in strengths.items())


def user_tags(events, tagged, similar, weights, min_tags=3):
    """`events` are (user, item, action, age). `tagged` and `similar` are the rows of item_tags and similar_items."""
    held, relevance, near = defaultdict(Counter), defaultdict(dict), defaultdict(list)
    for (user, item, action, age), n in Counter(events).items():
        held[user][item] += weights[action] * (1.5 - 0.5 / n) * 0.5 ** (age / 60)
    for item, theme, tag, score in tagged:
        relevance[item][theme, tag] = min(1, score / 5)
    for item, other, rank, *_ in similar:
        near[item] += [other] * (rank <= 10)
    rows = []
    for user, items in held.items():
        own, inferred = Counter(), Counter()
        for item, weight in items.items():
            own.update({tag: weight * value for tag, value in relevance[item].items()})
            for other in near[item]:
                inferred.update({tag: weight * value / 2 / len(near[item]) for tag, value in relevance[other].items()})
        best = sorted(inferred.keys() - own.keys(), key=lambda tag: (-inferred[tag], tag))[
            : max(0, min_tags - len(own))
        ]
        own.update({(f"inferred:{theme}", tag): inferred[theme, tag] for theme, tag in best})
        rows += [(user, *tag, 10 * weight / (weight + 2)) for tag, weight in own.items()]
    return sorted(rows)
