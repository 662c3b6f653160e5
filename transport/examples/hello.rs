//! Each rank sends an active message to the next.

use transport::collective::Team;
use transport::{Blocking, Dispatch, Handlers, Level, Ops, Transport};

const GREETING: Dispatch = Dispatch::new(1);

fn main() -> transport::Result<()> {
    transport::log_to_stderr();
    let mut context = transport::init()?;
    let (rank, size) = (context.rank(), context.size());
    context.on_message(GREETING, move |_, message| {
        let text = String::from_utf8_lossy(message.body.inline().unwrap_or_default());
        println!("rank {rank} of {size} got {text:?} from rank {}", message.origin.rank());
    })?;

    let next = (rank + 1) % size;
    context.send_wait(next.into(), GREETING, &[], b"hello".to_vec(), Level::Remote)?;
    Team::world(&mut context)?.barrier(&mut context)?;
    context.close()
}
