//! The objects, with a running account of each class for vmprof.

use std::sync::atomic::{AtomicU64, Ordering};

use vmprof_export::{Export, Shape};

pub struct Class {
    pub name: &'static str,
    instances: usize,
    /// The capacity and length of each instance's arrays.
    children: (usize, usize),
    points: (usize, usize),
}

pub const CLASSES: [Class; 4] = [
    Class { name: "Circle", instances: 1000, children: (0, 0), points: (0, 0) },
    Class { name: "Square", instances: 500, children: (0, 0), points: (8, 8) },
    Class { name: "Tree", instances: 200, children: (4, 2), points: (16, 6) },
    Class { name: "Group", instances: 100, children: (64, 3), points: (0, 0) },
];

/// Generated code reads its first two words.
#[repr(C)]
pub struct Object {
    pub class: usize,
    pub is_filled: usize,
    children: Vec<&'static Object>,
    points: Vec<f64>,
}

/// Gives a filled and an outlined object of each class.
pub fn populate(export: &mut Export) -> Vec<&'static Object> {
    let mut scene: Vec<&Object> = Vec::new();
    for (class, other_class) in CLASSES.iter().enumerate() {
        let shape = Box::leak(Box::default());
        export.shape(other_class.name, shape);
        for index in 0..other_class.instances {
            let mut children = Vec::with_capacity(other_class.children.0);
            children.extend(scene.iter().take(other_class.children.1));
            let mut points = Vec::with_capacity(other_class.points.0);
            points.resize(other_class.points.1, 0.0);
            let object = allocate(Object { class, is_filled: index % 2, children, points }, shape);
            scene.extend((index < 2).then_some(object));
        }
    }
    scene
}

fn allocate(object: Object, shape: &Shape) -> &'static Object {
    let add = |total: &AtomicU64, amount| total.fetch_add(amount as u64, Ordering::Relaxed);
    let Object { children, points, .. } = &object;
    add(&shape.objects, 1);
    add(&shape.bytes, size_of::<Object>() + 8 * (children.capacity() + points.capacity()));
    add(&shape.references.fields, size_of_val(children) + size_of_val(points));
    add(&shape.references.array_capacity, 8 * children.capacity());
    add(&shape.references.array_used, 8 * children.len());
    add(&shape.primitives.fields, size_of_val(&object.is_filled));
    add(&shape.primitives.array_capacity, 8 * points.capacity());
    add(&shape.primitives.array_used, 8 * points.len());
    Box::leak(Box::new(object))
}
