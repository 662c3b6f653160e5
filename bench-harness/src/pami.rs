//! The column `pami`, which is no back end of the library's but a layer over one.

use std::any::Any;

pub(crate) use transport_pami_layer::Context;
use transport_pami_layer::{Beneath, Calls, Paths};

pub(crate) const NAME: &str = "pami";
/// The back end that it runs on.
pub(crate) const BENEATH: &str = "ofi";

/// [`Paths`] in a form that ranks can exchange.
pub(crate) type Bits = (u8, u8);

pub(crate) fn is_pami(context: &dyn Any) -> bool {
    context.is::<Context>()
}

/// The ways that operations have taken since the last call, which are none on other transports.
pub(crate) fn take_paths<T: Any>(contexts: &mut [T]) -> Bits {
    let contexts = contexts.iter_mut().filter_map(|it| (it as &mut dyn Any).downcast_mut());
    let paths = contexts.map(Context::take_paths);
    paths.map(|paths| (paths.pami.bits(), paths.beneath.bits())).fold((0, 0), merge)
}

pub(crate) fn merge(a: Bits, b: Bits) -> Bits {
    (a.0 | b.0, a.1 | b.1)
}

/// What a result says of its paths.
pub(crate) fn describe((pami, beneath): Bits) -> String {
    let (pami, beneath) = (Calls::from_bits_truncate(pami), Beneath::from_bits_truncate(beneath));
    Some(Paths { pami, beneath })
        .filter(|paths| *paths != Paths::default())
        .map(|it| it.to_string())
        .unwrap_or_default()
}

/// What `info` says.
pub(crate) fn summary() -> String {
    let [pami, beneath] = Paths::ALL.names().map(|names| names.join(", "));
    format!(
        "--backend {NAME}:PROVIDER runs on each provider of {BENEATH}.\n\
         Through PAMI: {pami}.\n\
         Beneath it: {beneath}, and the rights of regions.\n"
    )
}
