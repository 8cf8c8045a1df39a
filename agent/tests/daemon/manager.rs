//! The services of a ResourceManager, with a test in place of its logic.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use clew_net::{Credentials, Origin, Sha256Writer};
use clew_proto::v1::{
    files_server::{Files, FilesServer},
    nodes_server::{Nodes, NodesServer},
    *,
};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming, service::Routes};

pub struct Manager {
    pub address: String,
    pub joins: mpsc::UnboundedReceiver<Join>,
    /// While false, downloads stop half way.
    pub flowing: watch::Sender<bool>,
    /// The hash of each file that was asked for.
    pub asked: watch::Receiver<Vec<String>>,
    service: Service,
}

pub struct Join {
    pub reports: Streaming<NodeReport>,
    pub orders: mpsc::UnboundedSender<Result<NodeOrders, Status>>,
}

#[derive(Clone)]
struct Service {
    joins: mpsc::UnboundedSender<Join>,
    staged: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    flowing: watch::Receiver<bool>,
    asked: watch::Sender<Vec<String>>,
}

impl Manager {
    pub async fn start(credentials: Credentials) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (joined, joins) = mpsc::unbounded_channel();
        let ((flowing, flow), (ask, asked)) = (watch::channel(true), watch::channel(Vec::new()));
        let service = Service { joins: joined, staged: Arc::default(), flowing: flow, asked: ask };
        let routes = Routes::new(NodesServer::new(service.clone()));
        let routes = routes.add_service(FilesServer::new(service.clone()));
        tokio::spawn(async move { clew_net::serve(listener, &credentials, routes).await });
        Self { address, joins, flowing, asked, service }
    }

    pub fn stage(&self, name: &str, kind: file::Kind, content: &[u8]) -> File {
        let mut writer = Sha256Writer::new(std::io::sink());
        std::io::Write::write_all(&mut writer, content).unwrap();
        let (size_bytes, sha256) = (writer.written(), writer.finish().1);
        let file = File { name: name.into(), sha256, size_bytes, kind: kind.into(), source: None };
        self.replace(&file, content);
        file
    }

    pub fn replace(&self, file: &File, content: &[u8]) {
        self.service.staged.lock().unwrap().insert(file.sha256.clone(), content.to_vec());
    }
}

#[tonic::async_trait]
impl Nodes for Service {
    type JoinStream = UnboundedReceiverStream<Result<NodeOrders, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<NodeReport>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        Origin::of(&request).claim(&Origin::of(&request).node()?.name, usize::MAX)?;
        let (orders, stream) = mpsc::unbounded_channel();
        let join = Join { reports: request.into_inner(), orders };
        self.joins.send(join).map_err(|_| clew_net::not_leader(None))?;
        Ok(Response::new(stream.into()))
    }
}

#[tonic::async_trait]
impl Files for Service {
    type GetFileStream = UnboundedReceiverStream<Result<FilePart, Status>>;

    async fn has_file(&self, _: Request<File>) -> Result<Response<Presence>, Status> {
        Err(Status::permission_denied("a node stages nothing"))
    }

    async fn put_file(&self, _: Request<Streaming<FilePart>>) -> Result<Response<Empty>, Status> {
        Err(Status::permission_denied("a node stages nothing"))
    }

    async fn get_file(
        &self,
        request: Request<FileRef>,
    ) -> Result<Response<Self::GetFileStream>, Status> {
        Origin::of(&request).claim(&Origin::of(&request).node()?.name, usize::MAX)?;
        let sha256 = request.into_inner().sha256;
        let content = self.staged.lock().unwrap().get(&sha256).cloned();
        self.asked.send_modify(|asked| asked.push(sha256));
        let mut front = content.ok_or_else(|| Status::not_found("not staged"))?;
        let back = front.split_off(front.len() / 2);
        let ((parts, stream), mut flowing) = (mpsc::unbounded_channel(), self.flowing.clone());
        tokio::spawn(async move {
            parts.send(Ok(FilePart { data: front.into(), ..Default::default() })).ok();
            flowing.wait_for(|flowing| *flowing).await.ok();
            parts.send(Ok(FilePart { data: back.into(), ..Default::default() })).ok();
        });
        Ok(Response::new(stream.into()))
    }
}
