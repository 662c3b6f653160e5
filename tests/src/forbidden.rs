//! Programs that must not compile. Each is paired with one that differs by a line and does, so
//! that it cannot fail for another reason.

macro_rules! forbidden {
    ($($name:ident: $before:literal, $line:literal, $after:literal;)*) => {$(
        #[doc = concat!("```no_run\n", program!($before, "", $after), "\n```")]
        #[doc = concat!("```compile_fail\n", program!($before, $line, $after), "\n```")]
        mod $name {}
    )*};
}

macro_rules! program {
    ($($part:literal),*) => {
        concat!(
            "use transport::*; const D: Dispatch = Dispatch::new(0);\n",
            "fn f(mut t: Context, mut buffer: Buffer, at: Remote) -> Result<()> {\n",
            $($part, "\n",)*
            "Ok(()) }"
        )
    };
}

forbidden! {
    touching_a_buffer_in_flight:
        "t.rget(at, buffer.into(), Notify::None)?;", "let _ = buffer[0];", "";
    writing_a_shared_buffer:
        "let mut shared = buffer.freeze(); let _ = shared[0];", "shared[0] = 1;", "";
    receiving_into_a_shared_buffer:
        "let shared = buffer.freeze();", "let _ = Sink::from(shared.clone());", "let _ = Source::from(shared);";
    a_slice_of_a_region:
        "let region = t.job().expose(buffer, Access::READ)?;", "let _: &[u8] = &region;", "";
    keeping_a_payload_past_its_handler:
        "let mut kept: Vec<&'static [u8]> = Vec::new(); t.on_message(D, move |_, message| {",
        "kept.push(message.header);", "})?;";
    replying_twice:
        "t.on_message(D, |ops, message| { let _ = ops.reply(message.receipt, D, &[], &[]);",
        "let _ = ops.reply(message.receipt, D, &[], &[]);", "})?;";
    accepting_twice:
        "t.on_message(D, |ops, message| { let _ = ops.accept(message.body, Sink::default(), Notify::None);",
        "let _ = ops.accept(message.body, Sink::default(), Notify::None);", "})?;";
    advancing_in_a_handler:
        "t.on_message(D, |ops, _| {", "ops.advance();", "})?;";
    a_handler_that_cannot_change_threads:
        "let local = std::rc::Rc::new(0); t.on_message(D, move |_, _| {", "let _ = local.clone();", "})?;";
    one_context_on_two_threads:
        "std::thread::scope(|scope| { scope.spawn(|| t.advance());", "scope.spawn(|| t.advance());", "});";
    using_a_closed_context:
        "t.close()?;", "t.advance();", "";
}
