//! The events that a program's own subscriber gets.

use std::io::{Read, Seek};
use std::time::Duration;

use transport::*;

fn provoke() -> Result<()> {
    const UNHEARD: Dispatch = Dispatch::new(1);
    let mut context = Options::new().backend("shm").alone().init()?;
    let own = context.endpoint();
    let region = context.job().expose(context.job().allocate(8)?, Access::READ_WRITE)?;
    context.put(region.handle().at(own, 0), &[1])?;
    context.send_tagged(
        own,
        1,
        context.job().allocate(1 << 20)?.into(),
        Level::Local,
        Notify::None,
    )?;
    context.receive_tagged_wait(Pattern::ANY, vec![0; 1 << 20])?;

    context.set_timeout(Some(Duration::from_millis(1)));
    while context.send_immediate(own, UNHEARD, &[], &[0; 800]).is_ok() {}
    while context.send_wait(own, UNHEARD, &[], vec![0; 800], Level::Local).is_ok() {}
    context.set_timeout(None);

    let sibling = context.sibling(Capabilities::all())?;
    let gone = Pattern::new(sibling.endpoint(), 1);
    context.send_tagged_immediate(sibling.endpoint(), 1, &[])?;
    sibling.close()?;
    context.receive_tagged_wait(gone, Vec::new()).expect_err("its source has closed");
    Ok(())
}

#[test]
fn each_kind_of_event_is_traced() {
    let (mut file, mut log) = (tempfile::tempfile().unwrap(), String::new());
    let printer = tracing_subscriber::fmt().with_ansi(false).with_writer(file.try_clone().unwrap());
    let printer = printer.with_max_level(tracing::Level::TRACE).finish();
    tracing::subscriber::with_default(printer, provoke).unwrap();
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    for expected in [
        "init{rank=0 size=1}:open{rank=0 context=0}",
        "back end open",
        "link connected",
        "region mapped",
        "protocol chosen protocol=Direct len=1048576",
        "busy peer=rank 0",
        "waiting for room peer=rank 0",
        "a wait timed out",
        "link removed",
    ] {
        assert!(log.contains(expected), "no {expected:?} in:\n{log}");
    }
}
