//! YARN's submission context as a native submission.

use clew_proto::{
    Now, clip,
    limits::{Invalid, require},
    v1::{Resources, Submission},
};
use clew_rm::HadoopConfig;

use super::asks::constraints;
use crate::{
    Ids, launch,
    resources::Sizing,
    wire::{Launch, SubmissionContext},
};

/// YARN's default, by which masters judge whether theirs is the last attempt.
const ATTEMPTS: u32 = 2;
/// Masters delete their staged files after they unregister, and MapReduce's waits for its client.
const EXIT_MS: u64 = 60_000;
const NAME_BYTES: usize = 256;

/// `gateways` are from [`HadoopConfig::gateways`], and `maximum` is what the largest node has.
pub fn submission(
    context: SubmissionContext,
    ids: Ids,
    config: &HadoopConfig,
    gateways: Vec<String>,
    maximum: Resources,
) -> Result<Submission, Invalid> {
    let app = ids.own(context.app).map_err(|fault| Invalid(fault.message))?.0;
    require(app > 0, || "the submission has no app's id".into())?;
    require(!context.unmanaged, || "clew does not support unmanaged masters".into())?;
    require(context.timeouts.iter().all(|timeout| timeout.seconds <= 0), || {
        "clew does not support an app's lifetime".into()
    })?;
    let request = context.master_requests.iter().find(|request| request.place == "*");
    let size = request.and_then(|it| it.size.clone()).or(context.master_size).unwrap_or_default();
    let size = Sizing { step_mib: config.memory_step.to_mib(), maximum }.size(&size);
    let label = request.map(|it| it.label.trim()).filter(|it| !it.is_empty());
    let max_attempts =
        u32::try_from(context.max_attempts).ok().filter(|&it| it > 0).unwrap_or(ATTEMPTS);
    let launch = Launch {
        context: context.master,
        container: Some(ids.container(app, 0, 0)),
        gateways,
        submitted_ms: Now::real().unix_ms,
        max_attempts,
    };
    // Hive names a job by its query.
    let mut name = context.name.replace(char::is_control, " ");
    clip(&mut name, NAME_BYTES);
    Ok(Submission {
        key: ids.app(app).to_string().into(),
        app,
        name,
        // Clients send this when the user has named no queue.
        queue: if context.queue == "default" { String::new() } else { context.queue },
        priority: context.priority.unwrap_or_default().value,
        kind: if context.kind.is_empty() { "YARN".into() } else { context.kind },
        tags: context.tags.iter().map(|tag| tag.to_lowercase()).collect(),
        master: Some(launch::command(&launch)?),
        master_resources: Some(size.map_err(|fault| Invalid(fault.message))?),
        master_constraints: constraints(label.unwrap_or(context.label.trim())),
        master_exit_ms: EXIT_MS,
        max_attempts,
        keep_containers: context.keep_containers,
        ..Submission::default()
    })
}
