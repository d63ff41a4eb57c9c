//! Where threads waited.

use std::io::{self, Write};

use crate::analysis::summary::{BlockingSite, Call};
use crate::format::display::format_count;
use crate::format::table::write_wrapped;
use crate::profile::FunctionKind;

const MAX_PLACES: usize = 10;
const MAX_CALLS: usize = 8;
const MAX_NAMES: usize = 3;

pub fn write(places: &[BlockingSite], output: &mut dyn Write) -> io::Result<()> {
    let titles = [
        (false, "Off-CPU: where threads waited between their work"),
        (true, "Off-CPU: threads that stayed in one place, idle or stuck"),
    ];
    for (throughout, title) in titles {
        let places: Vec<_> = places.iter().filter(|site| site.throughout == throughout).collect();
        if places.is_empty() {
            continue;
        }
        let cut = (places.len() > MAX_PLACES)
            .then(|| format!(" ({MAX_PLACES} of {} places)", format_count(places.len() as u64)));
        writeln!(output, "\n{title}{}", cut.unwrap_or_default())?;
        for place in places.into_iter().take(MAX_PLACES) {
            let more = place.threads.len().saturating_sub(MAX_NAMES) as u64;
            let names = place.threads.iter().take(MAX_NAMES).map(|&name| name.to_owned());
            let more = (more > 0).then(|| format!("{} more", format_count(more)));
            write_wrapped(output, &format!("{:>9.3} s  ", place.seconds), ", ", names.chain(more))?;
            write_wrapped(output, &" ".repeat(15), " < ", select_distinctive_calls(place))?;
        }
    }
    Ok(())
}

/// The library function that blocked, without its inner workings, and then its callers: the guest's
/// own, if there are any.
fn select_distinctive_calls(place: &BlockingSite) -> Vec<String> {
    let in_library = place.calls.chunk_by(|one, other| one.module == other.module).next();
    let in_library = in_library
        .filter(|in_library| in_library[0].module.is_some_and(|name| name.contains(".so")));
    let inner = in_library.map(<[_]>::len).filter(|&len| len < place.calls.len());
    let (calls, has_methods) =
        (&place.calls[inner.map_or(0, |len| len - 1)..], place.has_methods());
    let callers =
        calls.iter().skip(1).filter(|call| !has_methods || call.kind == FunctionKind::Method);
    let title = |call: &Call| match call.line.filter(|_| call.kind == FunctionKind::Method) {
        Some(line) => format!("{}:{line}", call.name),
        None => call.name.to_owned(),
    };
    let mut titles: Vec<_> = calls.iter().take(1).chain(callers).map(title).collect();
    if titles.len() > MAX_CALLS + 1 {
        titles.splice(MAX_CALLS.., ["…".to_owned()]);
    }
    titles
}
