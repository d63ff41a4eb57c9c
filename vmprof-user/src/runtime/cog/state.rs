//! The VM's variables as each sample carries them.

use vmprof_common::{CaptureSpec, WordRead};

use super::heap::{self, Epoch, Heap};
use super::vm::Vm;
use crate::arch::Address;
use crate::process::RawSample;
use crate::runtime::api::Task;

const SCHEDULER_BINDING: u64 = 3;
const PRIORITY: u64 = 2;
/// Where Pharo has a Process's name. Its classes list their slots in a way of their own.
const TYPICAL_NAME_SLOT: u64 = 4;
const NAME_WORDS: u64 = 6;

pub fn create_capture_spec(vm: &Vm) -> Option<CaptureSpec> {
    let other_variables = &vm.layout.variables;
    let variables = [
        other_variables.compactions,
        other_variables.compacting,
        other_variables.free_start,
        other_variables.collecting,
        other_variables.scavenges,
        other_variables.full_collections,
        other_variables.frame_pointer,
        other_variables.stack_pointer,
        other_variables.instruction_pointer,
        other_variables.method,
        other_variables.new_method,
        other_variables.special_objects,
    ];
    let mut words = variables.map(|variable| WordRead::at(variable.0)).to_vec();
    let mut add = |pointer: usize, offset| {
        words.push(WordRead::indirect(pointer, offset));
        words.len() - 1
    };
    // Processes are often young, so that what is not read with the sample may have moved by later.
    let slot = |index| 8 + 8 * index;
    let binding = add(variables.len() - 1, slot(SCHEDULER_BINDING));
    let scheduler = add(binding, slot(1));
    let process = add(scheduler, slot(1));
    add(process, slot(PRIORITY));
    let name = add(
        process,
        slot(Heap::read(vm, vm.layout.nil, Epoch::read_current(vm)?, find_name_slot)?),
    );
    (0..=NAME_WORDS).for_each(|word| _ = add(name, 8 * word));
    Some(CaptureSpec { paged_stack: vm.layout.pages, ..CaptureSpec::with_word_reads(&words) })
}

fn find_name_slot(heap: &Heap) -> Option<u64> {
    const SUPERCLASS: u64 = 0;
    const INSTANCE_VARIABLES: u64 = 3;
    const FORMAT: u64 = 2;
    let process =
        heap.read_slot(heap.read_slot(heap.read_special_object(SCHEDULER_BINDING)?, 1)?, 1)?;
    let class = heap.read_class(heap.read_object(process, 0)?.get_class_index())?;
    let declared = std::iter::successors(Some(class), |&class| heap.read_slot(class, SUPERCLASS))
        .take(16)
        .find_map(|class| {
            let names = heap.read_object(heap.read_slot(class, INSTANCE_VARIABLES)?, 1024)?;
            let index = (0..names.slots.min(128)).find(|&value| {
                names
                    .read_slot(value)
                    .and_then(|slot| heap.read_text(slot))
                    .is_some_and(|text| text == "name")
            })?;
            let size = heap::decode_small_integer(heap.read_slot(class, FORMAT)?)? as u64 & 0xffff;
            Some(size.checked_sub(names.slots)? + index)
        });
    Some(declared.unwrap_or(TYPICAL_NAME_SLOT))
}

#[derive(Clone, Copy)]
pub struct SampledState<'a> {
    pub time: u64,
    pub compactions: u64,
    pub compacting: bool,
    pub free_start: Address,
    pub heap: Epoch,
    /// The Smalltalk registers, as last saved for C code.
    pub fp: Address,
    pub sp: Address,
    pub ip: Address,
    /// The one being interpreted, and the one being sent to.
    pub method: Address,
    pub new_method: Address,
    priority: Address,
    /// A string's header and first words.
    name: &'a [u64],
}

impl<'a> SampledState<'a> {
    pub fn from_sample(sample: &RawSample<'a>) -> Option<Self> {
        let (&[compactions, compacting, free_start, collecting, scavenges, full_collections], rest) =
            sample.captured_words.split_first_chunk()?;
        let (registers, rest) = rest.split_first_chunk()?;
        let (&[_objects, _binding, _scheduler, _process, priority, _name], name) =
            rest.split_first_chunk()?;
        let [fp, sp, ip, method, new_method] = registers.map(Address);
        Some(Self {
            time: sample.time,
            compactions,
            compacting: compacting as u8 != 0,
            free_start: Address(free_start),
            heap: Epoch { collecting: collecting as u8, scavenges, full_collections },
            fp,
            sp,
            ip,
            method,
            new_method,
            priority: Address(priority),
            name,
        })
    }

    /// `None` while a collection is moving the Process.
    pub fn read_task(&self) -> Option<Task> {
        let (&header, words) = self.name.split_first()?;
        if heap::is_forwarder(Address(header)) {
            return None;
        }
        let len = heap::get_byte_len(Address(header), header >> 56).unwrap_or(0);
        let bytes: Vec<_> =
            words.iter().flat_map(|word| word.to_le_bytes()).take(len as usize).collect();
        let name = if bytes.is_empty() {
            "(unnamed Process)".to_owned()
        } else {
            heap::decode_text(&bytes)
        };
        Some(Task { name, priority: heap::decode_small_integer(self.priority)? })
    }
}
