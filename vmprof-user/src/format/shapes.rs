//! Which shapes a heap's memory goes to, and how much of it they use.

use std::io::{self, Write};

use serde::Serialize;

use super::display::format_count;
use super::table::Column::{Rest, Right};
use super::table::{Column, write_aligned_row, write_sentence};
use crate::analysis::format_share;
use crate::profile::{DeadObjects, RuntimeInfo, Shape, Shapes, Storage};

const SIZE_COLUMNS: [Column; 5] = [Rest, Right(13), Right(15), Right(7), Right(11)];
const STORAGE_COLUMNS: [Column; 7] =
    [Rest, Right(14), Right(8), Right(14), Right(11), Right(14), Right(11)];

#[derive(Serialize)]
pub struct ShapeReport {
    pid: u32,
    runtime: String,
    vm: String,
    dead_objects: DeadObjects,
    approximate: bool,
    overlapped_by_collection: bool,
    skipped_bytes: u64,
    /// The part of `all` that is outside the heap.
    external_bytes: u64,
    /// With the most bytes first.
    shapes: Vec<Row>,
    /// The sum of `shapes`.
    top: Row,
    all: Row,
    shape_count: usize,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    objects: u64,
    bytes: u64,
    average_bytes: f64,
    references: StorageRow,
    primitives: StorageRow,
}

#[derive(Serialize)]
struct StorageRow {
    fields: Bytes,
    array_capacity: Bytes,
    array_used: Bytes,
}

#[derive(Serialize)]
struct Bytes {
    total: u64,
    average: f64,
}

impl ShapeReport {
    pub fn new(
        pid: u32,
        vm: RuntimeInfo,
        walk: Shapes,
        top: usize,
        mut notes: Vec<String>,
    ) -> Self {
        let Shapes { mut shapes, dead_objects, overlapped, skipped_bytes, external_bytes } = walk;
        shapes.sort_by(|one, other| {
            other.bytes.cmp(&one.bytes).then_with(|| one.name.cmp(&other.name))
        });
        let sum = |name: &str, shapes: &[Shape]| {
            let name = format!("{name} {}", format_count(shapes.len() as u64));
            let mut sum = Shape { name, ..Shape::default() };
            shapes.iter().for_each(|shape| sum += shape);
            Row::new(sum)
        };
        let (all, shape_count) = (sum("all", &shapes), shapes.len());
        shapes.truncate(top);
        notes.extend(overlapped.then(|| {
            "Approximate: a collection overlapped the walk, so objects that it moved may be missed \
             or counted twice. Try again when the VM is quieter."
                .to_owned()
        }));
        notes.extend((skipped_bytes > 0).then(|| {
            format!(
                "Approximate: {} bytes of the heap could not be decoded as objects, and are left out.",
                format_count(skipped_bytes)
            )
        }));
        Self {
            pid,
            runtime: vm.id,
            vm: vm.title,
            dead_objects,
            approximate: overlapped || skipped_bytes > 0,
            overlapped_by_collection: overlapped,
            skipped_bytes,
            external_bytes,
            top: sum("top", &shapes),
            shapes: shapes.into_iter().map(Row::new).collect(),
            all,
            shape_count,
            notes,
        }
    }

    pub fn write_text(&self, output: &mut dyn Write) -> io::Result<()> {
        write_sentence(output, "", &format!("Process {}, {}", self.pid, self.vm))?;
        let dead_objects = match self.dead_objects {
            DeadObjects::MayBeIncluded => "Dead objects are included until the VM collects them.",
            DeadObjects::UpToTheVm => {
                "These are the VM's own totals, which may include dead objects."
            }
        };
        let mut sentences = [dead_objects].into_iter().chain(self.notes.iter().map(|note| &**note));
        sentences.try_for_each(|sentence| write_sentence(output, "", sentence))?;
        if self.external_bytes > 0 {
            let sentence = format!(
                "{} bytes are in the heap, and {} are outside it in buffers and external strings.",
                format_count(self.all.bytes.saturating_sub(self.external_bytes)),
                format_count(self.external_bytes)
            );
            write_sentence(output, "", &sentence)?;
        }

        writeln!(output)?;
        write_aligned_row(
            output,
            &SIZE_COLUMNS,
            &["Shape", "objects", "bytes", "share", "average"],
        )?;
        self.for_each_row(output, |row, output| {
            let (share, average) =
                (format_share(row.bytes, self.all.bytes), format_average(row.average_bytes));
            write_aligned_row(
                output,
                &SIZE_COLUMNS,
                &[
                    &row.name,
                    &format_count(row.objects),
                    &format_count(row.bytes),
                    &share,
                    &average,
                ],
            )
        })?;

        writeln!(output)?;
        let titles =
            ["Bytes", "in fields", "average", "array capacity", "average", "array used", "average"];
        write_aligned_row(output, &STORAGE_COLUMNS, &titles)?;
        // Some VMs keep everything in tagged slots.
        let slots = if self.all.primitives.is_empty() { "  slots" } else { "  references" };
        self.for_each_row(output, |row, output| {
            write_aligned_row(output, &[Rest], &[&row.name])?;
            row.references.write(slots, output)?;
            row.primitives.write("  primitives", output)
        })
    }

    fn for_each_row(
        &self,
        output: &mut dyn Write,
        write: impl Fn(&Row, &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.shapes.iter().try_for_each(|row| write(row, output))?;
        writeln!(output, "{}", "-".repeat(super::table::PAGE_WIDTH))?;
        [&self.top, &self.all].into_iter().try_for_each(|row| write(row, output))
    }
}

impl Row {
    fn new(Shape { name, objects, bytes, references, primitives }: Shape) -> Self {
        let of = |total| Bytes { total, average: total as f64 / objects.max(1) as f64 };
        let [references, primitives] =
            [references, primitives].map(|storage: Storage| StorageRow {
                fields: of(storage.field_bytes),
                array_capacity: of(storage.array_capacity_bytes),
                array_used: of(storage.array_used_bytes),
            });
        Self { name, objects, bytes, average_bytes: of(bytes).average, references, primitives }
    }
}

impl StorageRow {
    fn is_empty(&self) -> bool {
        [&self.fields, &self.array_capacity, &self.array_used].iter().all(|bytes| bytes.total == 0)
    }

    fn write(&self, label: &str, output: &mut dyn Write) -> io::Result<()> {
        let cells = |bytes: &Bytes, is_shown: bool| {
            if is_shown {
                [format_count(bytes.total), format_average(bytes.average)]
            } else {
                Default::default()
            }
        };
        let has_arrays = self.array_capacity.total > 0;
        let cells = [
            cells(&self.fields, self.fields.total > 0),
            cells(&self.array_capacity, has_arrays),
            cells(&self.array_used, has_arrays),
        ];
        let cells: Vec<_> =
            [label].into_iter().chain(cells.iter().flatten().map(|cell| &**cell)).collect();
        if self.is_empty() { Ok(()) } else { write_aligned_row(output, &STORAGE_COLUMNS, &cells) }
    }
}

fn format_average(bytes: f64) -> String {
    if bytes < 999.9 { format!("{bytes:.1}") } else { format_count(bytes.round() as u64) }
}
