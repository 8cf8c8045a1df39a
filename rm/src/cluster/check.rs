//! Bounds on what peers send. What is asked for is refused if it is out of bounds; what is only
//! reported is cut.

use clew_proto::{
    clip,
    limits::{
        FAILURES, Invalid, STDERR_TAIL_BYTES, SUBMISSION_BYTES, check_files, require, require_size,
    },
    v1::{Ask, Exit, Grant, NodeRegistration, Outcome, Resources, Submission, outcome},
};
use clew_scheduler::{Refusal, RefusalKind};
use prost::Message;
use tonic::{Code, Status};

/// Of a name, an address or a label.
pub const NAME_BYTES: usize = 256;
/// Of a reason, a notice or an exit's detail.
pub const TEXT_BYTES: usize = 1 << 10;
const MESSAGE_BYTES: usize = 4 << 10;
const KEY_BYTES: usize = 64;
/// Of an app's tags, and of its master's constraints.
const WORDS: usize = 16;
const ATTEMPTS: u32 = 1000;
const EXPECTED_ASKS: usize = 100;
const ASK_BYTES: usize = 64 << 10;
const LABEL_BYTES: usize = 2 << 10;
/// Of MiB, and of thousandths of a CPU.
const AMOUNT: u64 = 1 << 32;
const NAMED_KINDS: usize = 16;
const NAMED_NAME_BYTES: usize = 32;
const NAMED_UNITS: u32 = 1 << 16;

pub fn submission(submission: &Submission) -> Result<(), Invalid> {
    require_size("the submission", submission.encoded_len(), SUBMISSION_BYTES)?;
    require((1..=KEY_BYTES).contains(&submission.key.len()), || {
        format!("the submission needs a key of 1 to {KEY_BYTES} bytes")
    })?;
    name("the app's name", &submission.name)?;
    name("the queue's name", &submission.queue)?;
    name("the app's kind", &submission.kind)?;
    for (what, texts) in [("tag", &submission.tags), ("constraint", &submission.master_constraints)]
    {
        require(texts.len() <= WORDS, || format!("an app may have at most {WORDS} {what}s"))?;
        texts.iter().try_for_each(|text| name(&format!("a {what}"), text))?;
    }
    require(submission.max_attempts <= ATTEMPTS, || {
        format!("an app may have at most {ATTEMPTS} attempts")
    })?;
    present(&submission.master, "the master's command")?.check()?;
    let master = present(&submission.master_resources, "the master's size")?;
    resources(master)?;
    require(master.memory_mib > 0, || "a master needs at least 1 MiB of memory".into())?;
    check_files(&submission.files)?;
    require(submission.expected_asks.len() <= EXPECTED_ASKS, || {
        format!("a submission may name at most {EXPECTED_ASKS} expected asks")
    })?;
    submission.expected_asks.iter().try_for_each(ask)
}

pub fn ask(ask: &Ask) -> Result<(), Invalid> {
    require_size("the ask", ask.encoded_len(), ASK_BYTES)?;
    let size = present(&ask.resources, "the size of the ask's containers")?;
    resources(size)?;
    require(ask.burst_memory_mib <= AMOUNT, || "the burst limit is beyond any machine".into())?;
    require(size.memory_mib > 0 && size.cpu_millis > 0, || {
        format!("a container needs at least 1 MiB and 0.001 CPUs, not {size}")
    })
}

pub fn registration(registration: &NodeRegistration, certified: &str) -> Result<(), Status> {
    let node = present(&registration.node, "the node's name")?;
    name("the node's name", &node.name)?;
    if node.name != certified {
        let name = &node.name;
        let message =
            format!("the node calls itself {name:?}, but its certificate says {certified:?}");
        return Err(Status::permission_denied(message));
    }
    require(!node.address.is_empty(), || "the node's address is missing".into())?;
    name("the node's address", &node.address)?;
    name("the rack's name", &registration.rack)?;
    name("the version", &registration.version)?;
    let labels = || registration.labels.iter().flat_map(|(key, value)| [key, value]);
    labels().try_for_each(|text| name("a label", text))?;
    require_size("the list of labels", labels().map(|text| text.len() + 1).sum(), LABEL_BYTES)?;
    resources(present(&registration.capacity, "the node's capacity")?)?;
    Ok(registration.containers.iter().try_for_each(grant)?)
}

pub fn grant(grant: &Grant) -> Result<(), Invalid> {
    resources(present(&grant.resources, "the size of a container")?)
}

pub fn resources(amount: &Resources) -> Result<(), Invalid> {
    require(amount.memory_mib.max(amount.cpu_millis) <= AMOUNT, || {
        format!("{} is beyond any machine", Resources::new(amount.memory_mib, amount.cpu_millis))
    })?;
    require(amount.named.len() <= NAMED_KINDS, || {
        format!("there are more than {NAMED_KINDS} kinds of named resource")
    })?;
    amount.named.iter().try_for_each(|(kind, &count)| {
        require_size("a resource's name", kind.len(), NAMED_NAME_BYTES)?;
        name("a resource's name", kind)?;
        require(count <= NAMED_UNITS, || format!("{kind}={count} is over {NAMED_UNITS}"))
    })
}

/// Names go into tables and logs, where a control character could forge a line.
pub fn name(what: &str, text: &str) -> Result<(), Invalid> {
    require_size(what, text.len(), NAME_BYTES)?;
    require(!text.contains(char::is_control), || format!("{what} holds a control character"))
}

fn present<'a, T>(field: &'a Option<T>, what: &str) -> Result<&'a T, Invalid> {
    field.as_ref().ok_or_else(|| Invalid(format!("{what} is missing")))
}

pub fn cut_exit(exit: &mut Exit) {
    if let Some(tasks) = &mut exit.tasks {
        tasks.failures.truncate(1);
        tasks.failures.shrink_to_fit();
        for failure in tasks.failures.iter_mut().filter_map(|it| it.exit.as_mut()) {
            failure.tasks = None;
            cut_exit(failure);
        }
    }
    clip(&mut exit.detail, TEXT_BYTES);
    let tail = &mut exit.stderr_tail;
    if tail.len() > STDERR_TAIL_BYTES {
        *tail = tail[tail.ceil_char_boundary(tail.len() - STDERR_TAIL_BYTES)..].to_owned();
    }
}

pub fn cut_outcome(outcome: &mut Outcome) {
    if outcome.result() == outcome::Result::Unknown {
        outcome.set_result(outcome::Result::Failed);
    }
    // A script must not take a failure for a success.
    if outcome.result() != outcome::Result::Succeeded && outcome.exit_code % 256 == 0 {
        outcome.exit_code = 1;
    }
    clip(&mut outcome.message, MESSAGE_BYTES);
    outcome.failures.truncate(FAILURES);
    outcome.failures.shrink_to_fit();
    for failure in &mut outcome.failures {
        clip(&mut failure.node, NAME_BYTES);
        failure.exit.iter_mut().for_each(cut_exit);
    }
}

pub fn refused(refusal: Refusal) -> Status {
    let code = match refusal.kind {
        RefusalKind::Invalid => Code::InvalidArgument,
        RefusalKind::NoSuchQueue => Code::NotFound,
        RefusalKind::Denied => Code::PermissionDenied,
        RefusalKind::Full => Code::ResourceExhausted,
        RefusalKind::OverLimit | RefusalKind::NoNode | RefusalKind::InUse => {
            Code::FailedPrecondition
        }
    };
    Status::new(code, refusal.message)
}
