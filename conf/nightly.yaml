# tastemill run --config conf/nightly.yaml --events LOG --catalog ITEMS --out DIR
# Every key is optional; docs/settings.md lists them all. ${NAME} is taken from the environment.

timezone: UTC  # where a day begins, and the zone of times that name none

events:
  columns:  # only for headers that are not recognised by themselves
    # user_id: ShopperNumber
    # item_id: ArticleCode
  actions:
    search: ignore
    # "4": purchase
  # time_format: "%d/%m/%Y %H:%M"

catalog:
  # levels: [department, category]  # top level first
  # attributes: [brand, colour, price]

similar:
  top_n: 20
  measure: jaccard
  min_shared: 1
  # window_days: 180

clusters:
  threshold: 0.3

baskets:
  rank_by: confidence
  min_baskets: 2

profiles:
  half_life_days: 60
  # action_weights: {cart: 0.4}  # the others stay fitted

tags:
  # file: tags.yaml  # see docs/tags.md

hive:
  database: tastemill
