//! The `clew` binary: every command and every daemon.

mod app;
mod attach;
mod beside;
mod cluster;
mod daemon;
mod dev;
mod doctor;
mod enrol;
mod failure;
mod hadoop;
mod host;
mod logs;
mod manual;
mod mapreduce;
mod node;
mod period;
mod private;
mod queue;
mod run;
mod sent;
mod signals;
mod submit;
mod token;
mod top;
mod usage;
mod view;
mod web;
mod workflow;

use std::{env, ffi::OsString, path::PathBuf, process};

use anyhow::Result;
use clap::{Parser, Subcommand};
use clew_client::{Client, ClientConfig};

/// Shares a cluster of Linux machines among many users' apps.
#[derive(Parser)]
#[command(name = "clew", version, after_help = "Start with: clew run --local -- echo hello")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
// Only the command that is run has its options built.
#[command(defer = true)]
enum Command {
    /// Run a command, or an array of them, and stream the output
    Run(Box<run::Args>),
    /// Run a MapReduce job: Hadoop Streaming's commands, or a program in Rust
    Mapreduce(Box<mapreduce::Args>),
    /// Run a graph of commands, arrays and MapReduce jobs as one app
    #[command(subcommand)]
    Workflow(workflow::Command),
    /// List, inspect, wait for and kill apps
    #[command(subcommand)]
    App(app::Command),
    /// Print what an app's tasks have printed
    Logs(logs::Args),
    /// Sum up what each user's apps have taken in each queue
    Usage(usage::Args),
    /// List, inspect, drain and revoke nodes
    #[command(subcommand)]
    Node(node::Command),
    /// List, inspect, reload and import queues
    #[command(subcommand)]
    Queue(queue::Command),
    /// Inspect, back up and restore the cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Watch queues, nodes and apps, live
    Top(top::Args),
    /// Print a link that signs a browser in to the web UI
    Ui,
    /// Make a cluster, with this host as its ResourceManager and first node
    Init(enrol::InitArgs),
    /// Add this host to a cluster. The join token is read from stdin
    Join(enrol::JoinArgs),
    /// Issue, list and revoke tokens, for users off the cluster and for hosts that join
    #[command(subcommand)]
    Token(token::Command),
    /// Point Spark, Flink and Hadoop's own clients at the cluster: eval "$(clew hadoop-env)"
    HadoopEnv(hadoop::Args),
    /// Say what this host can enforce, and how to fix what it cannot
    Doctor(doctor::Args),
    /// Run a cluster on this machine until interrupted
    Dev(dev::Args),
    /// Run a ResourceManager
    Resourcemanager(daemon::Args),
    /// Run a node's agent
    Nodemanager(daemon::Args),
    /// Run a node's launcher, which the agent otherwise starts by itself
    Launcher(daemon::Args),
    /// Print the script with which a shell completes clew's commands
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    ManPages { dir: PathBuf },
    #[command(name = clew_tasks::SUBCOMMAND, hide = true)]
    TasksMaster,
    #[command(name = clew_mapreduce::MASTER_SUBCOMMAND, hide = true)]
    MapreduceMaster,
    #[command(name = clew_mapreduce::TASK_SUBCOMMAND, hide = true)]
    MapreduceTask,
    #[command(name = clew_hadoop::container::SUBCOMMAND, hide = true)]
    HadoopContainer,
    #[command(name = clew_workflow::SUBCOMMAND, hide = true)]
    WorkflowMaster,
    #[command(name = clew_agent::FETCH_SUBCOMMAND, hide = true)]
    FetchFile { user: String },
}

/// What the process exits with.
type Code = i32;

fn main() {
    let words = words().unwrap_or_else(|error| process::exit(failure::report(&error, 2)));
    let command = Cli::parse_from(words).command;
    // These exit with an app's code, so clew's own failure takes the one that `env` and `timeout` use.
    let passes_code_on = matches!(
        command,
        Command::Run(_)
            | Command::Mapreduce(_)
            | Command::Workflow(_)
            | Command::App(app::Command::Wait(_) | app::Command::Submit(_))
    );
    let result = match command {
        Command::Launcher(args) => daemon::launcher(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Completions { shell } => manual::completions(shell),
        Command::ManPages { dir } => manual::man_pages(&dir),
        Command::Resourcemanager(args) => block_on(daemon::resourcemanager(args)),
        Command::Nodemanager(args) => block_on(daemon::nodemanager(args)),
        Command::TasksMaster => block_on(async { Ok(clew_tasks::run().await.map(|()| 0)?) }),
        Command::MapreduceMaster => {
            block_on(async { clew_mapreduce::master::run().await.map(|()| 0) })
        }
        Command::MapreduceTask => clew_mapreduce::run_streaming_task(),
        Command::HadoopContainer => clew_hadoop::container::run(),
        Command::HadoopEnv(args) => block_on(hadoop::main(args)),
        Command::WorkflowMaster => block_on(async { clew_workflow::run().await.map(|()| 0) }),
        Command::FetchFile { user } => clew_storage::download(user).map(|()| 0).map_err(Into::into),
        Command::Mapreduce(args) => block_on(mapreduce::main(*args)),
        Command::Run(args) => block_on(run::main(*args)),
        Command::Workflow(command) => block_on(workflow::main(command)),
        Command::Top(args) => block_on(top::main(args)),
        Command::App(command) => block_on(app::main(command)),
        Command::Logs(args) => block_on(logs::main(args)),
        Command::Usage(args) => block_on(usage::main(args)),
        Command::Node(command) => block_on(node::main(command)),
        Command::Queue(command) => block_on(queue::main(command)),
        Command::Cluster(command) => block_on(cluster::main(command)),
        Command::Ui => block_on(web::sign_in()),
        Command::Init(args) => enrol::init(args),
        Command::Join(args) => block_on(enrol::join(args)),
        Command::Token(command) => block_on(token::main(command)),
        Command::Dev(args) => block_on(dev::main(args)),
    };
    process::exit(result.unwrap_or_else(|error| {
        failure::report(&error, if passes_code_on { failure::OWN_FAULT } else { 1 })
    }));
}

/// The command line, in clew's own spelling.
fn words() -> Result<Vec<OsString>> {
    let mut words: Vec<_> = env::args_os().collect();
    if words.get(1).is_some_and(|command| command == "mapreduce") {
        let respelt = mapreduce::respell(words.drain(2..))?;
        words.extend(respelt);
    }
    Ok(words)
}

fn block_on(command: impl Future<Output = Result<Code>>) -> Result<Code> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A write to a full pipe may never return.
    runtime.shutdown_background();
    result
}

/// The cluster that the user's config names.
fn connect() -> Result<Client> {
    Ok(Client::new(&ClientConfig::find()?)?)
}

#[test]
fn the_command_line_is_well_formed() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}

/// A doc comment on a command's options would replace it, as they are built last.
#[test]
fn a_commands_help_begins_with_its_summary() {
    let mut cli = <Cli as clap::CommandFactory>::command();
    let summaries = |cli: &clap::Command| -> Vec<_> {
        let commands = cli.get_subcommands().filter(|command| command.get_name() != "help");
        commands.map(|command| command.get_about().cloned()).collect()
    };
    let listed = summaries(&cli);
    cli.build();
    assert_eq!(summaries(&cli), listed);
}
