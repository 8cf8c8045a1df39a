//! The `Kept` service. It knows sections and secrets, and nothing of what apps put in them.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc};

use clew_launcher::layout;
use clew_net::{Origin, sha256};
use clew_proto::{
    AppId, ContainerId, kept,
    v1::{KeptAnswer, KeptData, KeptPiece, KeptRequest, kept_server::Kept},
};
use tonic::{Request, Response, Status};

use super::service::Gate;
use crate::{blocking, logs::Library};

pub(super) struct KeptService {
    pub gate: Arc<Gate>,
    pub library: Library,
}

#[tonic::async_trait]
impl Kept for KeptService {
    async fn read_kept(&self, call: Request<KeptRequest>) -> Result<Response<KeptAnswer>, Status> {
        let (origin, request) = (Origin::of(&call), call.into_inner());
        let refuse = || {
            let refusal = Status::permission_denied("no such file is kept under this secret");
            self.gate.record(&origin, "", "read a kept file", &refusal);
            refusal
        };
        let (owner, dir) = self.library.find(AppId(request.app)).ok_or_else(refuse)?;
        let pieces = blocking(move || read_all(&dir, &request)).await.map_err(|error| {
            Status::unavailable(format!("the node cannot read what it keeps: {error}"))
        })?;
        if pieces.is_empty() {
            return Err(refuse());
        }
        self.gate.seat(&origin, &format!("the tasks of user {owner}"))?;
        Ok(Response::new(KeptAnswer { pieces }))
    }
}

fn read_all(dir: &Path, request: &KeptRequest) -> io::Result<Vec<KeptData>> {
    let (lock, mut answers) = (sha256(&request.secret), Vec::new());
    let mut room = u64::from(request.most_bytes.min(kept::ANSWER_BYTES));
    for piece in request.pieces.iter().take(kept::PIECES) {
        let answer = match read(dir, &lock, piece, room) {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData) =>
            {
                break;
            }
            answer => answer?,
        };
        room -= answer.data.len() as u64;
        answers.push(answer);
        if room == 0 {
            break;
        }
    }
    Ok(answers)
}

fn read(dir: &Path, lock: &str, piece: &KeptPiece, room: u64) -> io::Result<KeptData> {
    let file = File::open(layout::kept_file(dir, ContainerId(piece.container), piece.task))?;
    let section = kept::locate(&file, lock, piece.section)?;
    let start = section.start.saturating_add(piece.offset).min(section.end);
    let mut data = vec![0; (section.end - start).min(room) as usize];
    file.read_exact_at(&mut data, start)?;
    Ok(KeptData { rest: section.end - start - data.len() as u64, data: data.into() })
}
