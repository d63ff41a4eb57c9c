(module
  (func $spin (param $rounds i32) (result i32) (local $total i32)
    (loop $again
      (local.set $total (i32.rem_u
        (i32.add (i32.mul (local.get $total) (i32.const 31)) (local.get $rounds))
        (i32.const 65521)))
      (br_if $again (local.tee $rounds (i32.sub (local.get $rounds) (i32.const 1)))))
    (local.get $total))
  (func $heavy (export "heavy") (result i32) (call $spin (i32.const 3000000)))
  (func $light (export "light") (result i32) (call $spin (i32.const 1000000))))
