//! Importing YARN's files, and the examples of the queue reference.

use clew_scheduler::{QueueConfig, import};
use proptest::{prelude::*, test_runner::RngSeed};

const CAPACITY: &str = include_str!("capacity-scheduler.xml");
const FAIR: &str = include_str!("fair-scheduler.xml");

/// From `name=value` pairs.
fn capacity(properties: &[&str]) -> String {
    let property = |pair: &&str| {
        let (name, value) = pair.split_once('=').unwrap();
        format!(
            "<property><name>yarn.scheduler.capacity.{name}</name><value>{value}</value></property>\n"
        )
    };
    format!(
        "<configuration>\n{}</configuration>",
        String::from_iter(properties.iter().map(property))
    )
}

/// With one queue, `a`, that holds `content`.
fn fair(content: &str) -> String {
    format!("<allocations>\n<queue name='a'>{content}</queue></allocations>")
}

fn file(xml: &str) -> toml::Table {
    import(xml).unwrap().text.parse().unwrap()
}

/// A key of a queue as TOML, or nothing.
fn key(xml: &str, queue: &str, key: &str) -> String {
    let file = file(xml);
    let mut queues = file["queue"].as_array().unwrap().iter();
    let queue = queues.find(|it| it["name"].as_str() == Some(queue)).unwrap();
    queue.get(key).map(ToString::to_string).unwrap_or_default()
}

fn rules(xml: &str) -> Vec<String> {
    let rules = file(xml).remove("placement").unwrap_or(toml::Value::Array(Vec::new()));
    rules.as_array().unwrap().iter().map(|rule| rule.to_string().replace('"', "")).collect()
}

#[track_caller]
fn assert_noted(xml: &str, phrase: &str) {
    let imported = import(xml).unwrap();
    assert!(imported.notes.iter().any(|note| note.contains(phrase)), "{:#?}", imported.notes);
    assert!(imported.text.lines().any(|line| line.starts_with('#') && line.contains(phrase)));
}

#[test]
fn the_samples_convert_to_the_files_beside_them() {
    assert_eq!(import(CAPACITY).unwrap().text, include_str!("capacity-scheduler.toml"));
    assert_eq!(import(FAIR).unwrap().text, include_str!("fair-scheduler.toml"));
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    for clean in [CAPACITY, FAIR] {
        assert_eq!(import(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), import(clean));
    }
}

#[test]
fn exact_amounts_come_first_then_percentages_then_weights() {
    let xml = capacity(&[
        "root.queues=a,b",
        "root.a.capacity=[memory=16Gi,vcores=16,yarn.io/gpu=4]",
        "root.a.maximum-capacity=[memory=32768,vcores=20]",
        "root.b.capacity=75",
        "root.a.queues=x,y,z",
        "root.a.x.capacity=[memory=50%,vcores=50%]",
        "root.a.x.maximum-capacity=25",
        "root.a.y.capacity=1w",
        "root.a.z.capacity=[memory=12288,vcores=12]",
    ]);
    assert_eq!(key(&xml, "root.a", "guarantee"), r#"{ cpus = 16, gpu = 4, memory = "16G" }"#);
    assert_eq!(key(&xml, "root.a.x", "guarantee"), r#"{ cpus = 2, memory = "2G" }"#);
    assert_eq!(key(&xml, "root.a.x", "maximum"), r#"{ cpus = 5, memory = "8G" }"#);
    assert_eq!(key(&xml, "root.a.y", "guarantee"), r#"{ cpus = 2, gpu = 4, memory = "2G" }"#);
    assert_eq!(key(&xml, "root.b", "guarantee"), "");
    assert_noted(&xml, "left out its part of what exact amounts leave");
    assert_noted(&xml, "ONE USER MAY FILL IT");
}

#[test]
fn amounts_read_in_each_of_the_fair_schedulers_forms() {
    for (written, meant) in [
        ("2048 mb, 2 vcores", r#"{ cpus = 2, memory = "2G" }"#),
        ("2VCORES,2048.0MB", r#"{ cpus = 2, memory = "2G" }"#),
        ("2048 mb 2 vcores", r#"{ cpus = 2, memory = "2G" }"#),
        ("2 vcores 2048 mb", r#"{ cpus = 2, memory = "2G" }"#),
        ("\n  vcores=2,\n  memory-mb=2048\n", r#"{ cpus = 2, memory = "2G" }"#),
        ("12.5%", r#""12.5%""#),
        ("10% cpu, 20% memory", r#"{ cpus = "10%", memory = "20%" }"#),
        ("vcores=10%, memory-mb=20%", r#"{ cpus = "10%", memory = "20%" }"#),
        ("0 mb, 0 vcores", r#"{ cpus = 0, memory = "0B" }"#),
    ] {
        let xml = fair(&format!("<maxResources>{written}</maxResources>"));
        assert_eq!(key(&xml, "root.a", "maximum"), meant, "{written}");
    }
}

#[test]
fn promises_are_cut_to_what_a_queue_may_have() {
    let child =
        |name| format!("<queue name='{name}'><minResources>4096mb,1vcores</minResources></queue>");
    let xml =
        fair(&format!("<maxResources>4096mb,8vcores</maxResources>{}{}", child("x"), child("y")));
    assert_eq!(key(&xml, "root.a.x", "guarantee"), r#"{ cpus = 1, memory = "2G" }"#);
    assert_noted(&xml, "its guarantee of memory was cut to fit what root.a may have");
}

#[test]
fn an_acl_never_lets_in_more_than_it_did() {
    for (written, meant) in [
        ("", "[]"),
        (" ", "[]"),
        ("ada,bo ops,dev", r#"["@dev", "@ops", "ada", "bo"]"#),
        ("<![CDATA[ ops]]>", r#"["@ops"]"#),
        ("&#32;ops", r#"["@ops"]"#),
        ("ada,*", r#"["ada"]"#),
        ("@ops,~proxy,ada\u{a0}ops", "[]"),
        ("ada ops,*", r#"["@*", "@ops", "ada"]"#),
    ] {
        let xml = fair(&format!("<aclSubmitApps>{written}</aclSubmitApps>"));
        assert_eq!(key(&xml, "root.a", "submit"), meant, "{written:?}");
        assert_noted(&xml, "YARN let in everyone");
    }
    // An admin may submit, so this would undo every other list.
    let xml = fair("<aclAdministerApps>*</aclAdministerApps>");
    assert_eq!(key(&xml, "root.a", "admin"), "");
    assert_noted(&xml, "YARN let everyone kill");
}

#[test]
fn a_child_cannot_undo_what_yarn_passes_down() {
    let xml = capacity(&["root.queues=a", "root.state=STOPPED", "root.a.state=RUNNING"]);
    assert_eq!([key(&xml, "root", "open"), key(&xml, "root.a", "open")], ["false", ""]);
}

#[test]
fn the_last_property_counts_unless_one_is_final() {
    let twice = capacity(&["root.queues=a", "root.a.capacity=10", "root.a.capacity=20"]);
    assert_eq!(key(&twice, "root.a", "guarantee"), r#""20%""#);
    let fixed = twice.replace("10</value>", "10</value><final>true</final>");
    assert_eq!(key(&fixed, "root.a", "guarantee"), r#""10%""#);
}

#[test]
fn mappings_find_queues_by_their_last_name() {
    let with = |more: &[&str]| capacity(&[&["root.queues=a,b", "root.a.queues=x"], more].concat());
    let xml = with(&["queue-mappings=u:ada:x, g:ops:gone, u:%user:%primary_group"]);
    let by_group = ["{ queue = root.{group} }", "{ queue = root.a.{group} }"];
    assert_eq!(rules(&xml), [&["{ queue = root.a.x, user = ada }"][..], &by_group].concat());
    assert_noted(&xml, "placement rule \"to gone\"");

    let json = r#"mapping-rule-json={"rules": [
        {"type": "group", "matches": "ops", "policy": "custom", "customPlacement": "root.b"},
        {"type": "application", "matches": "etl", "policy": "defaultQueue"},
        {"type": "user", "matches": "*", "policy": "user", "parentQueue": "root.a"}]}"#;
    let xml = with(&["mapping-rule-format=json", json]);
    assert_eq!(rules(&xml), ["{ group = ops, queue = root.b }", "{ queue = root.a.{user} }"]);
    assert_noted(&xml, "defaultQueue for application etl");
    assert_noted(&xml, "A USER MAY NOW CHOOSE");
}

#[test]
fn with_no_placement_policy_users_share_the_default_queue() {
    assert_eq!(rules(&fair("")), ["{ queue = root.{user} }"]);
    assert_eq!(key(&fair(""), "root.default", "share_by_user"), "true");
}

#[test]
fn what_is_not_understood_is_listed_and_stays_in_its_comment() {
    let xml = capacity(&["root.queues=a", "root.a.maximum-capacty=5\n[[queue]]\nname='b'&#27;"]);
    assert_noted(&xml, "left out maximum-capacty = 5 [[queue]] name='b'");
    assert_eq!(file(&xml)["queue"].as_array().unwrap().len(), 2);
    assert_noted(&capacity(&["root.queues=a", "root.b.capacity=5"]), "left out b.capacity = 5");
    assert_noted(&fair("<maxApps>3</maxApps>"), "left out maxApps = 3");
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    let with = |property| capacity(&["root.queues=a", property]);
    for (xml, error) in [
        (String::new(), "line 1: it does not begin as XML does"),
        ("<!-- -->".into(), "line 1: there is no XML element"),
        ("<html/>".into(), "line 1: <html> begins neither"),
        (capacity(&[]), "line 1: yarn.scheduler.capacity.root.queues names no queue"),
        (with("root.a.capacity=12,5"), "line 3: root.a.capacity: \"12,5%\" is not an amount"),
        (with("root.a.maximum-capacity=120"), "line 3: root.a.maximum-capacity: 120% is more"),
        (with("root.a.maximum-capacity=2w"), "line 3: root.a.maximum-capacity: a weight cannot"),
        (
            with("root.a.acl_submit_applications=${who}"),
            "line 3: root.a.acl_submit_applications: it uses a variable",
        ),
        (with("root.a.queues=x,x"), "line 3: root.a.queues: queue root.a.x is described twice"),
        (fair("<maxResources>4 gb</maxResources>"), "line 2: maxResources: \"4 gb\" is not in mb"),
        (fair("<maxRunningApps>-3</maxRunningApps>"), "line 2: maxRunningApps: \"-3\" is not"),
        (fair("<queue name='x.y'/>"), "line 2: the name of queue \"x.y\" may not have a dot"),
        (fair("<xi:include href='more.xml'/>"), "line 2: another file is included here"),
        (fair(&"<a>".repeat(40)), "line 2: elements nest more than 32 deep"),
        (fair("&secret;"), "line 2: "),
        (fair("").replace("</allocations>", ""), "line 1: <allocations> is never closed"),
    ] {
        let found = import(&xml).unwrap_err().to_string();
        assert!(found.starts_with(error), "{found}");
    }
}

#[test]
fn each_example_of_the_reference_is_a_valid_file() {
    let page = include_str!("../../../../docs/queues.md");
    let examples = page.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let parsed = examples.map(|example| QueueConfig::parse(example).unwrap());
    assert!(parsed.count() >= 2);
}

/// The parent of each queue among those before it, and two amounts.
fn tree(amount: impl Strategy<Value = String> + Clone) -> impl Strategy<Value = Vec<Branch>> {
    let amount = prop::option::of(amount);
    prop::collection::vec((any::<prop::sample::Index>(), amount.clone(), amount), 1..12)
}

type Branch = (prop::sample::Index, Option<String>, Option<String>);

fn children(tree: &[Branch], parent: usize) -> impl Iterator<Item = usize> + Clone {
    (1..=tree.len()).filter(move |&queue| tree[queue - 1].0.index(queue) == parent)
}

fn as_fair(tree: &[Branch], parent: usize) -> String {
    let tag = |name, amount: &Option<String>| {
        String::from_iter(amount.iter().map(|it| format!("<{name}>{it}</{name}>")))
    };
    let queue = |queue: usize| {
        let (_, least, most) = &tree[queue - 1];
        let (least, most) = (tag("minResources", least), tag("maxResources", most));
        format!("<queue name='q{queue}'>{least}{most}{}</queue>", as_fair(tree, queue))
    };
    children(tree, parent).map(queue).collect()
}

fn as_capacity(tree: &[Branch], parent: usize, path: &str, all: &mut Vec<String>) {
    let names = Vec::from_iter(children(tree, parent).map(|queue| format!("q{queue}")));
    all.push(format!("{path}.queues={}", names.join(",")));
    for queue in children(tree, parent) {
        let (path, (_, least, most)) = (format!("{path}.q{queue}"), &tree[queue - 1]);
        all.extend(least.iter().map(|it| format!("{path}.capacity={it}")));
        all.extend(
            most.iter().map(|it| format!("{path}.maximum-capacity={}", it.replace('w', "%"))),
        );
        as_capacity(tree, queue, &path, all);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_tree_of_shares_becomes_a_valid_file(tree in tree(
        "[0-9]{1,2}%|[0-9]{1,5} mb, [0-9] vcores|memory-mb=[0-9]{1,2}%?,gpu=[0-9]%?"
    )) {
        QueueConfig::parse(&import(&fair(&as_fair(&tree, 0))).unwrap().text).unwrap();
    }

    #[test]
    fn any_tree_of_capacities_becomes_a_valid_file(tree in tree(
        "[0-9]{1,2}w?|\\[memory=([0-9]{1,5}|[0-9]{1,2}[w%]),(vcores|gpu)=[0-9][w%]?\\]"
    )) {
        let mut all = Vec::new();
        as_capacity(&tree, 0, "root", &mut all);
        let xml = capacity(&Vec::from_iter(all.iter().map(String::as_str)));
        QueueConfig::parse(&import(&xml).unwrap().text).unwrap();
    }

    #[test]
    fn a_damaged_file_is_refused_or_valid(at in 0..FAIR.len(), junk in "[ -~]{0,3}") {
        for sample in [CAPACITY, FAIR] {
            if let Ok(imported) = import(&[&sample[..at], &junk, &sample[at + 1..]].concat()) {
                QueueConfig::parse(&imported.text).unwrap();
            }
        }
    }
}
