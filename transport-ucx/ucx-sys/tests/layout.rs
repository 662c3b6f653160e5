//! Has the C compiler check the bindings against the installed headers (`CPATH` picks others).

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use ucx_sys::*;

/// Conditions in C. A struct with a field mask may have grown at its end (`>=`); one that comes in
/// arrays may not (`==`).
macro_rules! layouts {
    ($($name:ident $relation:tt $($field:ident)+;)+) => {
        vec![$(
            format!("sizeof({}) {} {}", stringify!($name), stringify!($relation), size_of::<$name>()),
            $(format!(
                "offsetof({}, {}) == {}", stringify!($name), stringify!($field), offset_of!($name, $field)
            ),)+
        )+]
    };
}

#[test]
fn structs_match_the_installed_headers() {
    let conditions = layouts! {
        ucp_params_t >= field_mask features mt_workers_shared name;
        ucp_worker_params_t >= field_mask thread_mode client_id;
        ucp_ep_params_t >= field_mask address err_mode err_handler local_sockaddr;
        ucp_err_handler_t == cb arg;
        ucp_mem_map_params_t >= field_mask address length flags memory_type;
        ucp_mem_attr_t >= field_mask address length;
        ucp_request_param_t >= op_attr_mask flags cb datatype user_data reply_buffer recv_info memh;
        ucp_am_handler_param_t >= field_mask id flags cb arg;
        ucp_am_recv_param_t >= recv_attr reply_ep;
        ucp_tag_recv_info_t == sender_tag length;
        uct_component_attr_t >= field_mask md_resource_count md_resources;
        uct_md_resource_desc_t == md_name;
        uct_tl_resource_desc_t == tl_name dev_name dev_type;
    };
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    let mut source = compiler.stdin.take().unwrap();
    source.write_all(include_bytes!("../ucx.h")).unwrap();
    writeln!(
        source,
        "_Static_assert(sizeof(ucs_status_t) == {}, \"\");",
        size_of::<ucs_status_t>()
    )
    .unwrap();
    for condition in conditions {
        writeln!(source, "_Static_assert({condition}, \"{condition}\");").unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success(), "the layouts differ, or libucx-dev is missing");
}
