# Surfaces for `tastemill serve --config conf/serve.yaml`, on the demo's shop. The first is the default.
serve:
  surfaces:
    home:
      k: 100  # candidates cached for each stream
      ttl_seconds: 1800
      exclude: {category: [Electronics > Chargers]}  # never shown here
      streams:
        personal:
          quota: 16
          selectors:
            - {kind: item_to_item, limit: 500}
            - {kind: source, by: brand}
            - {kind: source, by: category}
            - {kind: popular, limit: 50}
        fresh:
          quota: 3  # the demo has no new items, so its places go to the others
          selectors: [{kind: popular, new_days: 7}]
        promoted:
          quota: 1
          selectors: [{kind: rule, name: red tents, where: {category: [Outdoors > Tents], colour: [red]}}]
      groups:
        uncached: {share: 0.05, k: 0}
        longer: {share: 0.05, ttl_seconds: 7200}
    product_page:
      needs_item: true
      streams:
        personal: {quota: 8, selectors: [{kind: item_to_item}]}
