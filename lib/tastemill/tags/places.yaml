# How places are found, classified and merged. A file in `places.rules` has the same form, and adds to this one.

# The words that end a place's name. In English they may also begin it, before "of".
kinds:
  company: >-
    公司 集团 厂 银行 支行 分行 事务所 研究所 研究院 大厦 写字楼 商务楼 科技园 产业园 创业园 创意园 软件园 工业园 工业区 工业园区 总部
    ltd limited inc incorporated llc llp plc corp corporation company gmbh group holdings headquarters hq
    business_park industrial_estate technology_park science_park office_park
  residential: >-
    小区 花园 家园 嘉园 佳园 雅园 锦园 景园 苑 公寓 新村 公馆 华庭 豪庭 名庭 华府 名邸 别墅 山庄 人家 家属院 生活区 住宅区
    apartments apartment_homes apts residences condominiums condos lofts towers mansions estates housing_estate
  campus: >-
    大学 学院 学校 校区 中学 大学城 高教园区 学生公寓 学生宿舍
    university college campus polytechnic institute_of_technology high_school residence_hall halls_of_residence dormitory

# Words that end a name without telling its kind.
endings: >-
  中心 广场 市场 商城 商场 商厦 大楼 酒店 宾馆 饭店 医院 卫生院 超市 小学 幼儿园 政府 园区 贸城 纺城 车站 派出所 加油站 店

# Other names, by the name that they stand for. They are merged only within a city.
spellings:
  北京大学: [北大]
  浙江大学: [浙大]
  Massachusetts Institute of Technology: [MIT]
  University of California Los Angeles: [UCLA]
  New York University: [NYU]

# Names whose words do not tell their kind, as `阿里巴巴: company`.
gazetteer: {}

provinces: >-
  河北 山西 辽宁 吉林 黑龙江 江苏 浙江 安徽 福建 江西 山东 河南 湖北 湖南 广东 海南 四川 贵州 云南 陕西 甘肃 青海 台湾
  内蒙古 广西 西藏 宁夏 新疆

# Cities that people write without 市.
cities: >-
  北京 上海 天津 重庆 香港 澳门 石家庄 唐山 保定 廊坊 邯郸 太原 呼和浩特 包头 沈阳 大连 长春 哈尔滨 南京 无锡 徐州 常州 苏州 南通 连云港
  淮安 盐城 扬州 镇江 泰州 宿迁 杭州 宁波 温州 嘉兴 湖州 绍兴 金华 衢州 舟山 台州 丽水 合肥 芜湖 福州 厦门 泉州 漳州 莆田 南昌 赣州 九江
  济南 青岛 淄博 烟台 潍坊 济宁 临沂 威海 郑州 洛阳 开封 武汉 宜昌 襄阳 长沙 株洲 岳阳 衡阳 广州 深圳 珠海 汕头 佛山 江门 湛江 惠州 东莞
  中山 南宁 柳州 桂林 海口 三亚 成都 绵阳 贵阳 遵义 昆明 拉萨 西安 咸阳 兰州 西宁 银川 乌鲁木齐

# Districts, counties and county-level cities that people write without 区, 县 or 市.
districts: >-
  朝阳 海淀 丰台 通州 昌平 大兴 浦东 徐汇 闵行 宝山 嘉定 松江 天河 番禺 越秀 海珠 宝安 龙岗 罗湖 顺德 昆山 常熟 江阴 张家港 晋江
  萧山 余杭 富阳 临安 桐庐 建德 淳安 江干 拱墅 鄞州 海曙 北仑 镇海 奉化 慈溪 余姚 宁海 象山 鹿城 瓯海 龙湾 乐清 瑞安 永嘉 苍南 平阳
  海宁 桐乡 平湖 嘉善 海盐 德清 长兴 安吉 南浔 柯桥 上虞 诸暨 嵊州 新昌 义乌 东阳 永康 兰溪 浦江 武义 椒江 黄岩 路桥 温岭 临海 玉环

# In English, what may follow the city, besides a postcode or two capitals; and the words that end a street's name.
regions: >-
  usa united_states united_kingdom england scotland wales northern_ireland ireland canada australia new_zealand singapore india
  germany france spain italy netherlands belgium
  alabama alaska arizona arkansas california colorado connecticut delaware florida georgia hawaii idaho illinois indiana iowa
  kansas kentucky louisiana maine maryland massachusetts michigan minnesota mississippi missouri montana nebraska nevada
  new_hampshire new_jersey new_mexico north_carolina north_dakota ohio oklahoma oregon pennsylvania rhode_island
  south_carolina south_dakota tennessee texas utah vermont virginia west_virginia wisconsin wyoming
  ontario quebec alberta british_columbia nsw vic qld greater_manchester west_midlands merseyside kent essex surrey
streets: >-
  street st road rd avenue ave lane ln drive dr boulevard blvd way place pl terrace parkway pkwy highway hwy circle crescent close
  ct cir loop trail trl square sq row
