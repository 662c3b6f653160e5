//! Which back ends and providers run side by side.

use std::fmt;

use serde::{Deserialize, Serialize};
use transport::driver::FabricInfo;
use transport::launch::settings::variable;
use transport::{Options, Result, error};

use crate::pami;

/// A back end, and perhaps one of its providers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub backend: String,
    provider: Option<String>,
    /// Whether `all` brought it in. Then it is no failure if it does not suit the job.
    pub implied: bool,
}

impl Column {
    fn named(item: &str) -> Self {
        let (backend, provider) = item.split_once(':').unwrap_or((item, ""));
        let provider = Some(provider.trim().to_owned()).filter(|name| !name.is_empty());
        Column { backend: backend.trim().into(), provider, implied: false }
    }

    /// The same with the library's own back end, which PAMI is a layer over.
    pub(crate) fn beneath(&self) -> Self {
        let backend = if self.backend == pami::NAME { pami::BENEATH } else { &self.backend };
        Column { backend: backend.into(), ..self.clone() }
    }

    /// Whether only its own library's launcher can start it.
    pub(crate) fn needs_own_launcher(&self) -> bool {
        self.backend == "mpi"
    }

    /// Keeps `all` from starting an MPI under the other family's launcher, after which no back
    /// end could join the job.
    pub(crate) fn check_launcher(&self) -> Result<()> {
        if !(self.implied && self.needs_own_launcher()) {
            return Ok(());
        }
        let library = self.fabrics()?.remove(0).library;
        let is_its_own =
            variable(if library.contains("Open MPI") { "PMIX_NAMESPACE" } else { "PMI_RANK" })
                .is_some();
        let refusal = || {
            error!(Unavailable, "{library} may not know this launcher: name it in --backend to try")
        };
        is_its_own.then_some(()).ok_or_else(refusal)
    }

    pub(crate) fn require_scalable(&self) -> Result<()> {
        let refusal =
            || error!(Unsupported, "only ofi has scalable endpoints: leave out --scalable");
        (self.beneath().backend == "ofi").then_some(()).ok_or_else(refusal)
    }

    /// UCX's provider is itself a list, of transports.
    fn has_list_provider(&self) -> bool {
        self.backend == "ucx"
    }

    fn with(&self, provider: &str) -> Self {
        Column { provider: Some(provider.into()), ..self.clone() }
    }

    /// What discovery lists for it.
    fn fabrics(&self) -> Result<Vec<FabricInfo>> {
        transport::discover(&Options::new().backend(self.beneath().backend)).remove(0).fabrics
    }

    fn providers(&self) -> Result<Vec<String>> {
        Ok(self.fabrics()?.into_iter().map(|fabric| fabric.provider).collect())
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.backend)?;
        self.provider.iter().try_for_each(|provider| write!(f, ":{provider}"))
    }
}

fn items(lists: &[String]) -> Vec<String> {
    let items =
        lists.iter().flat_map(|list| list.split(',')).map(|item| item.trim().to_lowercase());
    items.filter(|item| !item.is_empty()).collect()
}

/// Reads `shm,ofi:tcp,ucx:sm,self`.
fn parse(items: &[String], names: &[String]) -> Result<Vec<Column>> {
    let mut columns = Vec::<Column>::new();
    for item in items {
        let column = Column::named(item);
        match columns.last_mut() {
            _ if names.contains(&column.backend) => columns.push(column),
            Some(last)
                if last.has_list_provider() && last.provider.is_some() && !item.contains(':') =>
            {
                last.provider.iter_mut().for_each(|provider| *provider += &format!(",{item}"));
            }
            _ => {
                let (name, names) = (column.backend, names.join(", "));
                return Err(error!(Invalid, "there is no back end {name:?}: choose from {names}"));
            }
        }
    }
    Ok(columns)
}

/// The columns that `--backend` and `--provider` ask for.
pub(crate) fn choose_columns(backends: &[String], providers: &[String]) -> Result<Vec<Column>> {
    let mut known: Vec<_> = transport::backends().iter().map(|b| b.name.to_lowercase()).collect();
    known.push(pami::NAME.into());
    let names = [&known[..], &["all".into()]].concat();
    let (mut columns, mut providers) = (parse(&items(backends), &names)?, items(providers));
    if providers.iter().any(|item| item.contains(':')) {
        let listed = parse(&std::mem::take(&mut providers), &known)?;
        columns.retain(|column| {
            let replaced = listed.iter().any(|other| other.backend == column.backend);
            column.provider.is_some() || column.backend != "all" && !replaced
        });
        columns.extend(listed);
    }
    if columns.is_empty() {
        columns.push(Column::named("all"));
    }
    if let Some(at) = columns.iter().position(|column| column.backend == "all") {
        providers.extend(columns[at].provider.clone());
        let all = known.iter().map(|name| Column { implied: true, ..Column::named(name) });
        columns.splice(at..=at, all.filter(|column| column.providers().is_ok()));
        columns.retain(|column| column.backend != "all");
    }
    if !providers.is_empty() {
        columns = give_providers(columns, &providers)?;
    }
    let mut distinct = Vec::<Column>::new();
    for column in columns {
        if distinct.iter().all(|other| other.to_string() != column.to_string()) {
            distinct.push(column);
        }
    }
    Ok(distinct)
}

/// Gives bare provider names to the one back end, or else to each of several that has them.
fn give_providers(columns: Vec<Column>, wanted: &[String]) -> Result<Vec<Column>> {
    if let [only] = &columns[..]
        && only.provider.is_none()
    {
        return Ok(match only.has_list_provider() {
            true => vec![only.with(&wanted.join(","))],
            false => wanted.iter().map(|name| only.with(name)).collect(),
        });
    }
    let (mut given, mut choices) = (Vec::new(), Vec::new());
    for column in columns {
        let open = column.provider.is_none();
        let offered = if open { column.providers().unwrap_or_default() } else { Vec::new() };
        choices.extend(
            offered.iter().filter(|_| offered.len() > 1).map(|name| column.with(name).to_string()),
        );
        let has = |name: &&String| {
            offered.iter().any(|it| it == *name || it.split([';', ',']).any(|part| part == *name))
        };
        match wanted.iter().filter(has).map(|name| column.with(name)).collect::<Vec<_>>() {
            none if none.is_empty() => given.extend((!column.implied).then_some(column)),
            some => given.extend(some),
        }
    }
    match wanted.iter().find(|&name| given.iter().all(|it| it.provider.as_ref() != Some(name))) {
        None => Ok(given),
        Some(name) if choices.is_empty() => Err(error!(
            Invalid,
            "no back end is left for the provider {name:?}: write BACKEND:{name}"
        )),
        Some(name) => Err(error!(
            Invalid,
            "none of these back ends has the provider {name:?}: choose from {}",
            choices.join(", ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(backends: &str, providers: &str) -> String {
        let columns = choose_columns(&[backends.into()], &[providers.into()]).unwrap();
        columns.iter().map(Column::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lists_name_back_ends_and_providers_either_way() {
        assert_eq!(chosen("SHM, ofi:tcp,ucx:sm,self,shm", ""), "shm ofi:tcp ucx:sm,self");
        assert_eq!(chosen("", "ofi:tcp,ofi:shm,ucx:tcp"), "ofi:tcp ofi:shm ucx:tcp");
        assert_eq!(chosen("shm,ofi", "ofi:tcp"), "shm ofi:tcp");
        assert_eq!(chosen("ofi", "tcp,udp;ofi_rxd"), "ofi:tcp ofi:udp;ofi_rxd");
        assert_eq!(chosen("ucx", "posix,self"), "ucx:posix,self");
    }
}
