//! Every RPC of the contract, called with every kind of credential.

use std::collections::BTreeSet;

use clew_net::{Authority, Dialer, JoinToken, Link, PrivateKey, sha256};
use clew_proto::v1::{agent_client::AgentClient, *};
use clew_test_support::{PATIENCE, wait_until};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use tokio_stream::StreamExt;
use tonic::{Code, Request, Status, client::Grpc};
use tonic_prost::ProstCodec;

use self::Holder::*;
use crate::cluster::{AGENT, Cluster, HEAD, MANAGER, me};

/// Both are the owner's.
const ENDED: u64 = 1;
const RUNNING: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Holder {
    Nobody,
    // These four claim to be the owner, and an admin.
    OtherCluster,
    Expired,
    Revoked,
    VouchedByRevokedNode,

    Owner,
    OtherUser,
    Admin,
    Joiner,
    RevokedJoiner,
    Node,
    OtherNode,
    RevokedNode,
    ResourceManager,
    Master,
    FinishedAttempt,
}

/// Everyone who is not `allowed` must be refused. The others must get `answer`, for which many rows
/// choose a request that passes the checks and then changes nothing.
struct Row {
    rpc: &'static str,
    request: Vec<u8>,
    allowed: &'static [Holder],
    answer: Code,
}

fn table() -> Vec<Row> {
    use Code::{AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Ok};
    const USERS: &[Holder] = &[Owner, OtherUser, Admin];
    const IN_CHARGE: &[Holder] = &[Owner, Admin];
    const NODES: &[Holder] = &[Node, OtherNode];
    fn row(
        rpc: &'static str,
        request: impl Message,
        allowed: &'static [Holder],
        answer: Code,
    ) -> Row {
        Row { rpc, request: request.encode_to_vec(), allowed, answer }
    }
    let (app, absent) = (AppRef { app: ENDED }, || NodeRef { name: "absent".into() });
    let file = File { sha256: sha256(b""), ..File::default() };
    let unstaged = FileRef { user: "absent".into(), sha256: file.sha256.clone() };
    let registration = NodeRegistration {
        node: Some(NodeAddress { name: "second".into(), address: "127.0.0.1:1".into() }),
        rack: "default".into(),
        capacity: Some(Resources::new(1, 1)),
        grant_key: vec![0; 32],
        ..NodeRegistration::default()
    };
    let taken = Enrolment {
        name: "second".into(),
        public_key: PrivateKey::generate().unwrap().public().0.into(),
        secret: vec![0; 32],
        ..Enrolment::default()
    };
    vec![
        row("Cluster.SubmitApp", Submission::default(), USERS, InvalidArgument),
        row("Cluster.ReserveApp", Empty {}, USERS, Ok),
        row("Cluster.GetApp", app, IN_CHARGE, Ok),
        row("Cluster.WatchApp", app, IN_CHARGE, Ok),
        row("Cluster.ListApps", AppFilter::default(), USERS, Ok),
        row("Cluster.KillApp", app, IN_CHARGE, Ok),
        row("Cluster.ListContainers", ContainerFilter { app: ENDED, after: 0 }, IN_CHARGE, Ok),
        row(
            "Cluster.ReadGatheredLogs",
            LogRequest { app: RUNNING, ..Default::default() },
            IN_CHARGE,
            FailedPrecondition,
        ),
        row("Cluster.GetUsage", UsageFilter { user: me(), ..Default::default() }, IN_CHARGE, Ok),
        row("Cluster.ListNodes", NodeFilter::default(), USERS, Ok),
        row("Cluster.GetNode", absent(), USERS, NotFound),
        row("Cluster.DrainNode", Drain::default(), &[Admin], NotFound),
        row("Cluster.ResumeNode", absent(), &[Admin], NotFound),
        row("Cluster.GetCluster", Empty {}, USERS, Ok),
        row("Queues.ListQueues", Empty {}, USERS, Ok),
        row("Queues.GetQueue", QueueRef { path: "root".into() }, USERS, Ok),
        row("Queues.ReloadQueues", QueueFile { text: "=".into() }, &[Admin], InvalidArgument),
        row(
            "Queues.MoveApp",
            AppMove { app: ENDED, queue: "a".into() },
            IN_CHARGE,
            FailedPrecondition,
        ),
        row("Queues.SetPriority", AppPriority { app: RUNNING, priority: 1 }, IN_CHARGE, Ok),
        row("Files.HasFile", file.clone(), USERS, Ok),
        row("Files.PutFile", FilePart { file: Some(file), ..FilePart::default() }, USERS, Ok),
        row("Files.GetFile", unstaged, NODES, NotFound),
        row("Masters.Attend", MasterReport::default(), &[Master], InvalidArgument),
        row(
            "Nodes.Join",
            NodeReport { register: Some(registration), ..NodeReport::default() },
            &[Node],
            Ok,
        ),
        row("Trust.Enrol", taken, &[Joiner], AlreadyExists),
        row("Trust.RenewCertificate", Empty {}, NODES, Ok),
        row("Trust.Vouch", HostUser { name: "someone".into(), ..HostUser::default() }, NODES, Ok),
        row("Trust.GetNodeSecret", Empty {}, NODES, Ok),
        row("Trust.IssueTicket", TicketRequest { life_ms: 1 }, USERS, FailedPrecondition),
        row("Trust.OpenSignIn", Empty {}, USERS, Ok),
        row("Trust.RedeemSignIn", SignInCode::default(), USERS, NotFound),
        row("Trust.IssueToken", TokenRequest::default(), &[Admin], InvalidArgument),
        row("Trust.ListTokens", Empty {}, &[Admin], Ok),
        row("Trust.RevokeToken", TokenRef::default(), &[Admin], NotFound),
        row("Trust.RevokeNode", absent(), &[Admin], NotFound),
        // An agent forgets an app that has ended, so that app's master gets a stream. It holds no
        // container and can open none, as the test goes on to check.
        row("Agent.Drive", ContainerOrders::default(), &[Master, FinishedAttempt], Ok),
        row("Agent.CheckListener", Listener { user: me(), port: 0 }, IN_CHARGE, FailedPrecondition),
        row("Agent.ReadLogs", LogRequest { app: ENDED, ..LogRequest::default() }, IN_CHARGE, Ok),
        // No credential but the app's own secret will do.
        row("Kept.ReadKept", KeptRequest { app: RUNNING, ..KeptRequest::default() }, &[], Ok),
    ]
}

fn methods() -> Vec<(String, MethodDescriptor)> {
    let pool = DescriptorPool::decode(clew_proto::DESCRIPTORS).unwrap();
    let methods = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>());
    methods.map(|it| (format!("{}.{}", it.parent_service().name(), it.name()), it)).collect()
}

#[test]
fn every_rpc_has_a_row() {
    let rows: BTreeSet<_> = table().iter().map(|row| row.rpc.to_owned()).collect();
    assert_eq!(rows, methods().into_iter().map(|(name, _)| name).collect());
}

#[tokio::test]
async fn each_rpc_serves_only_those_whom_its_row_allows() {
    let cluster = Cluster::start("", "");
    let (holders, table, mut wrong) = (holders(&cluster), table(), Vec::new());
    for (holder, dialer) in &holders {
        let (manager, agent) =
            (cluster.link(dialer, MANAGER).await, cluster.link(dialer, AGENT).await);
        for (name, method) in methods() {
            let row = table.iter().find(|row| row.rpc == name).expect("every RPC has a row");
            let link = if name.starts_with("Agent.") || name.starts_with("Kept.") {
                &agent
            } else {
                &manager
            };
            let answer = call(link.clone(), &method, &row.request).await;
            let right = match answer.as_ref().map_or_else(Status::code, |()| Code::Ok) {
                code if row.allowed.contains(holder) => code == row.answer,
                code => matches!(code, Code::Unauthenticated | Code::PermissionDenied),
            };
            wrong.extend((!right).then(|| format!("{name} by {holder:?}: {answer:?}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");

    let (_, finished) = holders.iter().find(|(holder, _)| *holder == FinishedAttempt).unwrap();
    let grant = Grant { container: 99, app: ENDED, attempt: 1, user: me(), ..Grant::default() };
    let grant = Some(clew_net::GrantKey::new(&[0; 32]).sign(&grant));
    let command = Some(Command { argv: vec!["true".into()], ..Command::default() });
    let orders = ContainerOrders {
        open: vec![OpenContainer { grant, command }],
        ..ContainerOrders::default()
    };
    let orders = tokio_stream::once(orders).chain(tokio_stream::pending());
    let mut agent = AgentClient::new(cluster.link(finished, AGENT).await);
    let mut news = agent.drive(orders).await.unwrap().into_inner();
    assert_eq!(news.message().await.unwrap().unwrap().containers, []);
    assert!(news.message().await.unwrap().unwrap().containers[0].end.is_some());
}

fn holders(cluster: &Cluster) -> Vec<(Holder, Dialer)> {
    cluster.on(HEAD, "run -- echo output").ok();
    cluster.on(HEAD, "app submit --detach -- sleep 600").ok();
    wait_until("a master", || cluster.json("app status 2")["running"][0]["started"] == true);
    ["second", "third", "fourth"].into_iter().for_each(|host| cluster.join(host));
    cluster.on(HEAD, "node revoke fourth").ok();
    let ids = [("joiner", "--join node".into()), ("user.toml", format!("--user {} --admin", me()))]
        .map(|(file, options)| {
            let id = cluster.issue(file, &options);
            cluster.on(HEAD, &format!("token revoke {id}")).ok();
            id
        });
    let roster = || std::fs::read(cluster.path(HEAD, "var/lib/clew/node/credentials/roster"));
    wait_until("the agent to hear", || {
        roster().is_ok_and(|it| Roster::decode(&it[..]).unwrap().revoked_tokens.contains(&ids[1]))
    });

    let user = |name: &str, admin| Claims { user: name.into(), admin, ..Claims::default() };
    let master =
        |app| Claims { attempt: Some(AttemptClaim { app, attempt: 1 }), ..user(&me(), false) };
    let mighty = user(&me(), true);
    let voucher = Some(Voucher { node: "fourth".into(), uid: 1000, ..Voucher::default() });
    let certificate = |host, daemon| Dialer::with_certificate(&cluster.credentials(host, daemon));
    let joiner = |line: &str| {
        cluster.holding(&line.split('\'').nth(1).unwrap().parse::<JoinToken>().unwrap().token)
    };
    vec![
        (Nobody, Dialer::anonymous(&cluster.authority().certificate())),
        (
            OtherCluster,
            cluster.holding(&Authority::generate().unwrap().token_signer().sign(&mighty)),
        ),
        (Expired, cluster.claiming(Claims { expires_ms: Some(1), ..mighty.clone() })),
        (Revoked, cluster.holding(&cluster.config("user.toml").token)),
        (VouchedByRevokedNode, cluster.claiming(Claims { voucher, ..mighty })),
        (Owner, cluster.claiming(user(&me(), false))),
        (OtherUser, cluster.claiming(user("other", false))),
        (Admin, cluster.claiming(user("operator", true))),
        (Joiner, joiner(&cluster.join_line)),
        (RevokedJoiner, joiner(&std::fs::read_to_string(cluster.clew.path("joiner")).unwrap())),
        (Node, certificate("second", "node")),
        (OtherNode, certificate("third", "node")),
        (RevokedNode, certificate("fourth", "node")),
        (ResourceManager, certificate(HEAD, MANAGER)),
        (Master, cluster.claiming(master(RUNNING))),
        (FinishedAttempt, cluster.claiming(master(ENDED))),
    ]
}

/// Sends one request, and waits for the first answer. On the wire, every call is a stream.
async fn call(link: Link, method: &MethodDescriptor, request: &[u8]) -> Result<(), Status> {
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
    let request = tokio_stream::once(DynamicMessage::decode(method.input(), request).unwrap());
    // One who hangs up on a conversation would not hear the answer.
    let converses = method.is_client_streaming() && method.is_server_streaming();
    let request = request.chain(tokio_stream::pending().take(converses.into()));
    let (mut client, codec) = (Grpc::new(link), ProstCodec::<DynamicMessage, ()>::default());
    let answer = async {
        client.ready().await.unwrap();
        let answers = client.streaming(Request::new(request), path.parse().unwrap(), codec).await?;
        answers.into_inner().message().await?.ok_or_else(|| Status::data_loss("no answer came"))
    };
    tokio::time::timeout(PATIENCE, answer).await.unwrap()
}

/// At the head's agent.
pub async fn read_logs(cluster: &Cluster, dialer: &Dialer) -> Result<(), Status> {
    let mut agent = AgentClient::new(cluster.link(dialer, AGENT).await);
    agent.read_logs(tokio_stream::once(LogRequest::default())).await.map(drop)
}
