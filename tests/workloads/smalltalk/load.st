"Workloads for a Cuis image, as one do-it. A test puts a selector in place of MODE.
 The image prints 'ready', and then runs that method for each line of input, which answers with
 name=number pairs. In between it blocks on its input, so that the whole VM stands still."
| define load shapes |
define := [:name :variables |
	Object subclass: name instanceVariableNames: variables classVariableNames: '' poolDictionaries: '' category: 'Vmprof'].
shapes := (1 to: 9) collect: [:number | | shape |
	shape := define value: ('Shape', number printString) asSymbol value: ''.
	shape compile: 'few ^ self == nil' classified: 'load'; compile: 'many ^ self == nil' classified: 'load'.
	shape new].
load := define value: #Load value: 'shapes times lastLap generated next slowRounds'.
load class compile: 'divide: rounds | sum |
	sum := 0.
	1 to: rounds do: [:round | sum := sum + (round // 7) bitAnd: 65535].
	^ sum' classified: 'load'.
#(
'now <primitive: 240> ^ 0'
'parameter: number <primitive: 254> ^ 0'
'constituents: withDetails <primitive: 253> ^ #()'
'quit <primitive: 113> ^ self'
'say: text StdIOWriteStream stdout nextPutAll: text; newLine; flush'
'serve: selector shapes: someShapes
	shapes := someShapes.
	self say: ''ready''.
	[StdIOReadStream stdin next == nil] whileFalse: [self say: (self perform: selector)].
	self quit'
'for: millis repeat: work | end |
	end := self now + (millis * 1000).
	[self now < end] whileTrue: [work value]'
'lap: phase | now |
	now := self now.
	times at: phase put: (times at: phase ifAbsent: [0]) + now - lastLap.
	lastLap := now'
'timing: work
	times := Dictionary new.
	lastLap := self now.
	work value.
	^ String streamContents: [:text |
		times keysAndValuesDo: [:phase :time | text nextPutAll: phase; nextPut: $=; print: time; space]]'

'fib: n ^ n < 2 ifTrue: [n] ifFalse: [(self fib: n - 1) + (self fib: n - 2)]'
'twoLoops: rounds | state |
	state := 1.
	1 to: rounds do: [:round | state := state + round bitAnd: 1023].
	self lap: #first.
	1 to: rounds do: [:round | state := (state - round - round - round - round bitOr: 1) bitAnd: 1023].
	self lap: #second.
	^ state'
'blocks: rounds | sum |
	sum := 0.
	(1 to: rounds) do: [:outer |
		(1 to: 300) do: [:inner | sum := (sum + inner + outer - 3 - inner bitOr: 1) bitAnd: 1023]].
	^ sum'
'dispatch: rounds
	1 to: rounds do: [:round | (shapes at: round \\ 3 + 1) few. (shapes at: round \\ 9 + 1) many]'
'allocate: rounds | kept |
	kept := Array new: 5000.
	1 to: rounds do: [:round | kept at: round \\ 5000 + 1 put: (String new: 40) , ''tail'']'
'phases ^ self timing: [
	self for: 5000 repeat: [
		self fib: 27. self lap: #fib.
		self twoLoops: 800000.
		self blocks: 1500. self lap: #blocks.
		self dispatch: 300000. self lap: #dispatch.
		self allocate: 30000. self lap: #allocate.
		Load divide: 300000. self lap: #divide]]'

'descend: depth ^ depth = 1 ifTrue: [Load divide: 3000000] ifFalse: [(self descend: depth - 1) + 1]'
'deep
	#(30 700 100000) do: [:depth | self for: 700 repeat: [self descend: depth]].
	^ ''done=1'''

'processes | done |
	done := Semaphore new.
	[self for: 500 repeat: [self fib: 20]. done signal] forkAt: 33 named: ''a Process that counts rabbits''.
	[self for: 500 repeat: [Load divide: 10000]. done signal] forkAt: 32 named: ''divider''.
	done wait; wait.
	^ ''done=1'''

'interpreted | source |
	"The JIT leaves alone a method with so many literals, unless it has a hot loop."
	source := String streamContents: [:text |
		text nextPutAll: ''wordy: x ^ x''.
		1 to: 100 do: [:term | text nextPutAll: '' + ''; print: 1000 + term]].
	Load compile: source classified: ''load''.
	Smalltalk garbageCollect.
	self for: 2000 repeat: [1 to: 1000 do: [:round | self wordy: round]].
	^ ''done=1'''

'twins: name count: count | class |
	class := Object subclass: name instanceVariableNames: '''' classVariableNames: '''' poolDictionaries: '''' category: ''Vmprof''.
	^ class new -> ((1 to: count) collect: [:number |
		class compile: ''work'', number printString, '': rounds | state |
			state := 0.
			1 to: rounds do: [:round | state := (state + round - 1 - 2 - 3 - 4 - 5 bitOr: 1) bitAnd: 1023].
			^ state'' classified: ''load''])'
'generate
	next := 0.
	generated := {self twins: #Alpha count: 1200. self twins: #Omega count: 1200}.
	Smalltalk garbageCollect'
'run: twins rounds: rounds for: millis
	self for: millis repeat: [ | selector |
		next := next \\ twins value size + 1.
		selector := twins value at: next.
		3 timesRepeat: [twins key perform: selector with: rounds]]'
'runAlpha: rounds for: millis self run: generated first rounds: rounds for: millis'
'runOmega: rounds for: millis self run: generated last rounds: rounds for: millis'
'churn: rounds | before |
	generated ifNil: [self generate. ^ ''compactions=0''].
	before := self parameter: 62.
	40 timesRepeat: [self runAlpha: rounds for: 50; runOmega: rounds for: 50].
	^ ''compactions='', ((self parameter: 62) - before) printString'
'fastChurn ^ self churn: 700'
'slowChurn | rounds rate |
	"Slows the methods down until the zone is compacted five to eight times a second."
	generated ifNotNil: [^ self churn: slowRounds].
	self generate.
	rounds := 20000.
	[rate := self parameter: 62.
	 self runAlpha: rounds for: 1000.
	 (self parameter: 62) - rate > 7] whileTrue: [rounds := rounds * 5 // 4].
	slowRounds := rounds.
	^ ''compactions=0'''

'statistics ^ String streamContents: [:text |
	#(7 8 9 10 11 22 42 44 46 54 56 57 58 59 60 61 62 63) do: [:number |
		text print: number; nextPut: $=; print: (self parameter: number); space]]'
'counted
	generated ifNil: [self generate. ^ self statistics].
	self allocate: 1000000; descend: 20000; runAlpha: 10 for: 100; processes.
	3 timesRepeat: [Smalltalk garbageCollect].
	^ self statistics'

'plant: name as: definer variables: variables count: count with: block | class |
	class := Object perform: definer withArguments: {name. variables. ''''. ''''. ''Vmprof''}.
	generated add: ((1 to: count) collect: [:number | block value: class. block value: class]).
	^ class'
'planted | classes rest |
	"Each object that is kept has a dead twin."
	generated := OrderedCollection new.
	rest := ''ubclass:instanceVariableNames:classVariableNames:poolDictionaries:category:''.
	classes := {
		self plant: #PlantedPoint as: (''s'', rest) asSymbol variables: ''x y z'' count: 123456 with: [:class | class new].
		self plant: #PlantedRow as: (''variableS'', rest) asSymbol variables: ''title'' count: 20000
			with: [:class | (class new: 300) at: 1 put: 7; at: 300 put: self; yourself].
		self plant: #PlantedBytes as: (''variableByteS'', rest) asSymbol variables: '''' count: 5000 with: [:class | class new: 11].
		CompiledMethod}.
	Smalltalk garbageCollect.
	^ String streamContents: [:text |
		classes do: [:class | text nextPutAll: class name; nextPut: $=; print: class instanceCount; space]]'

'nameOf: code | outer |
	outer := code literalAt: code numLiterals.
	(outer isKindOf: CompiledMethod) ifFalse: [^ code methodClass name, ''>>'', code selector].
	outer := self nameOf: outer.
	^ (outer beginsWith: ''[] in '') ifTrue: [outer] ifFalse: [''[] in '', outer]'
'print: what at: where on: text
	(where class == Array ifTrue: [where] ifFalse: [{where}]) do: [:number | text print: number; space].
	text nextPut: $;.
	(what isKindOf: CompiledMethod) ifTrue: [^ text nextPutAll: (self nameOf: what)].
	what isSymbol ifTrue: [^ text nextPutAll: ''PIC '', what].
	what isString ifTrue: [^ text nextPutAll: what].
	text nextPutAll: ''PIC '', what first.
	what allButFirst pairsDo: [:class :target |
		text nextPut: $;; nextPutAll: (class ifNil: [''?''] ifNotNil: [class name]); nextPut: $;.
		text nextPutAll: (target isSymbol ifTrue: [''?''] ifFalse: [self nameOf: target])]'
'zone
	generated ifNil: [generated := self timing: [3 timesRepeat: [self fib: 9; twoLoops: 9; blocks: 9; dispatch: 99]]].
	^ ''zone='', (String streamContents: [:text |
		(self constituents: true) pairsDo: [:what :where | self print: what at: where on: text. text tab]])'
) do: [:source | load compile: source classified: 'load'].
load new serve: #MODE shapes: shapes
