# Themes, their tags, and each tag's keywords. Words match whole and in any case, so list plurals too.
outdoors:
  camping: [tent, sleeping bag, camp chair, headlamp, 帐篷, 睡袋]
  hiking: [hiking boot, backpack, raincoat, sun hat, 登山鞋]
kitchen:
  tea and coffee: [kettle, teapot, coffee grinder, 茶壶]
  cooking: [frying pan, blender, mixing bowl]
home:
  cosy:
    keywords: [blanket, cushion, rug, lamp]
    exclude: [pro]  # a title with this word never gets the tag
  music: [speaker, radio]
travel:
  packing light: [light, compact]
