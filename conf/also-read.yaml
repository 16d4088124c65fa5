# "People who read this article also read", from a log of page views:
#     tastemill run baskets --config conf/also-read.yaml --events pageviews/ --out results
#     tastemill show item spark-tuning --out results

events:
  columns:
    item_id: url
  # https://example.org/articles/spark-tuning/?utm_source=mail becomes spark-tuning. Other pages are set aside.
  item_pattern: "/articles/([^/?#]+)"

baskets:
  by: visitor  # or session, for articles read in one sitting
  min_baskets: 3
  rank_by: lift  # confidence would put the site's most read articles on every list
  min_confidence: 0.01  # lift alone favours pairs of rare articles
  top_n: 10
