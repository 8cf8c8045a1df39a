//! Reading the queue file.

use clew_scheduler::QueueConfig;

const FILE: &str = "policy = \"capacity\"\n\n[[queue]]\nname = \"a\"\nguarantee = \"25%\"\n";

fn error(text: &str) -> String {
    QueueConfig::parse(text).unwrap_err().to_string()
}

fn as_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn an_empty_file_has_one_fair_queue() {
    let scheduler = clew_scheduler::build(&QueueConfig::parse("").unwrap());
    let paths = Vec::from_iter(scheduler.queues().into_iter().map(|queue| queue.path));
    assert_eq!((scheduler.name(), paths.join(" ")), ("fair", "root root.default".into()));
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let text = format!("{FILE}maximum = {{ memory = \"64G\", cpus = 1.5 }}\nweight = 2\n");
    let [clean, windows] = [text.clone(), as_on_windows(&text)].map(|text| {
        let scheduler = clew_scheduler::build(&QueueConfig::parse(&text).unwrap());
        (scheduler.name().to_owned(), scheduler.queues())
    });
    assert_eq!((&*clean.0, clean.1[1].weight), ("capacity", 2.0));
    assert_eq!(clean, windows);
}

#[test]
fn an_error_names_its_line_and_its_cause() {
    // Each is added to `FILE` as line 6.
    let cases = [
        ("wieght = 2", "line 6: unknown key `wieght`; did you mean `weight`?"),
        ("weight = 0", "line 3: queue root.a: its weight must be from 0.000001 to 1000000"),
        ("weight = nan", "line 3: queue root.a: its weight must be from 0.000001 to 1000000"),
        ("order = \"fiffo\"", "line 6: unknown value `fiffo`; did you mean `fifo`?"),
        ("maximum = \"120%\"", "line 6: \"120%\" is not a percentage from \"0%\" to \"100%\""),
        ("maximum = 5", "line 6: 5 is not an amount; write one like \"25%\" or"),
        ("maximum = { cpu = 4 }", "line 6: unknown key `cpu`; did you mean `cpus`?"),
        ("maximum = { memory = 4 }", "line 6: the size \"4\" needs a unit"),
        ("maximum = { gpu = 1.5 }", "line 6: 1.5 is not a whole number of `gpu`"),
        ("maximum = \"10%\"", "line 3: queue root.a: its guarantee is more than its maximum"),
        ("submit = [\"a, b\"]", "line 6: \"a, b\" is not one \"user\", one \"@group\" or \"*\""),
        ("[[queue]]\nname = \"root.a\"", "line 6: queue root.a is described twice"),
        ("[[queue]]\nname = \"b c\"", "line 6: \"b c\" is not a queue name"),
        ("[[queue]]\nweight = 1", "line 6: missing field `name`"),
        (
            "[[queue]]\nname = \"a.b\"\nguarantee = \"30%\"",
            "line 3: queue root.a: the queues in it are guaranteed more than it is",
        ),
        (
            "[[queue]]\nname = \"b\"\nguarantee = \"80%\"",
            "line 3: queue root: the queues in it are guaranteed more than 100%",
        ),
        ("[[placement]]\nqueue = \"zzz\"", "line 7: there is no queue \"zzz\""),
        ("[[placement]]\nqueue = \"{host}\"", "line 7: \"{host}\" may only use {user} and {group}"),
    ];
    for (more, expected) in cases {
        let text = format!("{FILE}{more}\n");
        assert!(error(&text).starts_with(expected), "{}", error(&text));
        assert_eq!(error(&as_on_windows(&text)), error(&text));
    }
}

#[test]
fn a_file_has_limits() {
    let queue = |name: String| format!("[[queue]]\nname = {name:?}\n");
    assert_eq!(error(&" ".repeat(2 << 20)), "line 1: the file is over 1 MiB");
    assert!(error(&queue(["q"; 16].join("."))).ends_with("is more than 16 levels deep"));
    let many = String::from_iter((0..1000).map(|at| queue(format!("{at}{}", ".q".repeat(10)))));
    assert!(error(&many).ends_with("there are more than 10000 queues"));
    assert_eq!(error("node_delay = \"2years\""), "line 1: no delay may be over 365 days");
}
