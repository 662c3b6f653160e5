//! Has the C compiler check the bindings against the installed headers (Debian: libfabric-dev).

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use libfabric_sys::*;

/// Lists structs with the fields to check. Later versions may add fields at the end, so the
/// last one that the bindings know is always among them.
macro_rules! offsets {
    ($($name:ident: $($field:ident)*;)*) => {[$($((
        concat!("offsetof(struct ", stringify!($name), ", ", stringify!($field), ")"),
        offset_of!($name, $field) as u64,
    ),)*)*]};
}

/// Lists the structs that stand in arrays or inside others, and so may never grow.
macro_rules! sizes {
    ($($name:ident)*) => {
        [$((concat!("sizeof(struct ", stringify!($name), ")"), size_of::<$name>() as u64)),*]
    };
}

macro_rules! values {
    ($($name:ident)*) => { [$((stringify!($name), u64::from($name))),*] };
}

#[test]
fn bindings_match_the_installed_headers() {
    let offsets = offsets! {
        fid: ops;
        fid_fabric: ops api_version;
        fid_domain: ops mr;
        fid_ep: ops cm msg rma tagged atomic collective;
        fid_av: ops;
        fid_cq: ops;
        fid_mr: mem_desc key;
        fi_info: caps mode addr_format src_addr tx_attr rx_attr ep_attr domain_attr fabric_attr nic;
        fi_tx_attr: mode op_flags msg_order inject_size size tclass;
        fi_rx_attr: mode msg_order size iov_limit;
        fi_ep_attr: max_msg_size mem_tag_format tx_ctx_cnt rx_ctx_cnt auth_key;
        fi_domain_attr: name threading data_progress av_type mr_mode max_ep_rx_ctx tclass;
        fi_fabric_attr: name prov_name api_version;
        fi_av_attr: rx_ctx_bits count flags;
        fi_cq_attr: format wait_obj wait_set;
        fi_cq_err_entry: flags err prov_errno err_data_size;
        fi_msg: desc addr context data;
        fi_msg_rma: desc addr rma_iov context data;
        fi_msg_tagged: desc addr tag context data;
        fi_msg_atomic: desc addr rma_iov datatype op context data;
        fi_ops: close bind control ops_set;
        fi_ops_fabric: domain trywait domain2;
        fi_ops_domain: av_open cq_open endpoint scalable_ep endpoint2;
        fi_ops_ep: cancel tx_ctx rx_ctx tx_size_left;
        fi_ops_av: insert remove av_set;
        fi_ops_cq: read readerr strerror;
        fi_ops_mr: reg regattr;
        fi_ops_cm: setname getname join;
        fi_ops_msg: recv sendmsg inject injectdata;
        fi_ops_rma: read writemsg injectdata;
        fi_ops_tagged: recv sendmsg injectdata;
        fi_ops_atomic: writemsg readwritemsg compwritemsg writevalid compwritevalid;
    };
    let sizes = sizes!(fid iovec fi_ioc fi_rma_iov fi_rma_ioc fi_context2 fi_cq_msg_entry);
    let values = values! {
        FI_MSG FI_RMA FI_TAGGED FI_ATOMIC FI_NAMED_RX_CTX FI_CONTEXT2 FI_DELIVERY_COMPLETE
        FI_MR_LOCAL FI_MR_ENDPOINT FI_EAGAIN FI_EAVAIL FI_GETWAIT FI_ENABLE FI_WAIT_FD FI_EP_RDM
        FI_DOUBLE FI_CSWAP FI_ADDR_STR FI_ADDR_UNSPEC FI_KEY_NOTAVAIL
    };

    let mut source = include_str!("../wrapper.h").to_owned();
    for (expression, value) in offsets.iter().chain(&sizes).chain(&values) {
        writeln!(source, "_Static_assert({expression} == {value}ULL, \"{expression}\");").unwrap();
    }
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
