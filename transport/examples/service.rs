//! A request and reply service under tokio: rank 0 answers, and tasks on every rank ask.

use std::sync::Arc;

use tokio::task::JoinSet;
use transport::future::{AsyncTransport, Handle};
use transport::{Level, Pattern, Result};

/// A request's tag is its number. The reply's has this bit too.
const REPLY: u64 = 1 << 63;
const LONGEST: usize = 256;

async fn serve(transport: Arc<dyn AsyncTransport>) -> Result<()> {
    let requests = Pattern::any_source(0).ignoring(!REPLY);
    loop {
        let request = transport.receive_tagged(requests, vec![0; LONGEST].into()).await?;
        let transport = transport.clone();
        tokio::spawn(async move {
            let (to, reply) = (request.source, request.received().to_ascii_uppercase().into());
            let sent = transport.send_tagged(to, request.tag | REPLY, reply, Level::Local).await;
            if let Err(failed) = sent {
                eprintln!("cannot answer {to}: {failed}");
            }
        });
    }
}

async fn call(transport: Arc<dyn AsyncTransport>, number: u64, text: String) -> Result<String> {
    transport.send_tagged(0.into(), number, text.into_bytes().into(), Level::Local).await?;
    let answer = Pattern::new(0u32, number | REPLY);
    let reply = transport.receive_tagged(answer, vec![0; LONGEST].into()).await?;
    Ok(String::from_utf8_lossy(reply.received()).into_owned())
}

async fn ask(transport: Arc<dyn AsyncTransport>) -> Result<()> {
    let (rank, mut calls) = (transport.job().rank(), JoinSet::new());
    for number in 0..4 {
        let text = format!("request {number} of rank {rank}");
        calls.spawn(call(transport.clone(), number, text));
    }
    for reply in calls.join_all().await {
        println!("{}", reply?);
    }
    transport.barrier(&transport.world()?).await
}

#[tokio::main]
async fn main() -> Result<()> {
    transport::log_to_stderr();
    let transport: Arc<dyn AsyncTransport> = Arc::new(Handle::spawn(transport::init()?)?);
    // The service, and its pending receive, are dropped once every rank has its replies.
    tokio::select! {
        ended = serve(transport.clone()), if transport.job().rank() == 0 => ended,
        ended = ask(transport.clone()) => ended,
    }
}
