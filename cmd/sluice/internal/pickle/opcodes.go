package pickle

import (
	"fmt"

	"github.com/sluice/sluice/internal/input"
)

// The names are those of Python's pickletools.
const (
	opMark            = '('
	opEmptyTuple      = ')'
	opStop            = '.'
	opPop             = '0'
	opPopMark         = '1'
	opBinBytes        = 'B'
	opShortBinBytes   = 'C'
	opBinFloat        = 'G'
	opBinInt          = 'J'
	opBinInt1         = 'K'
	opBinInt2         = 'M'
	opNone            = 'N'
	opBinUnicode      = 'X'
	opEmptyList       = ']'
	opAppend          = 'a'
	opGlobal          = 'c'
	opAppends         = 'e'
	opBinGet          = 'h'
	opLongBinGet      = 'j'
	opBinPut          = 'q'
	opLongBinPut      = 'r'
	opSetItem         = 's'
	opTuple           = 't'
	opSetItems        = 'u'
	opEmptyDict       = '}'
	opProto           = 0x80
	opTuple1          = 0x85
	opTuple2          = 0x86
	opTuple3          = 0x87
	opNewTrue         = 0x88
	opNewFalse        = 0x89
	opLong1           = 0x8a
	opLong4           = 0x8b
	opShortBinUnicode = 0x8c
	opBinUnicode8     = 0x8d
	opBinBytes8       = 0x8e
	opEmptySet        = 0x8f
	opAddItems        = 0x90
	opFrozenSet       = 0x91
	opStackGlobal     = 0x93
	opMemoize         = 0x94
	opFrame           = 0x95
	opByteArray8      = 0x96
)

// argumentBytes is the width of the little-endian number that follows an opcode.
var argumentBytes = [256]uint8{
	opProto: 1, opBinInt1: 1, opBinGet: 1, opBinPut: 1, opLong1: 1, opShortBinUnicode: 1, opShortBinBytes: 1,
	opBinInt2: 2,
	opBinInt:  4, opLongBinGet: 4, opLongBinPut: 4, opLong4: 4, opBinUnicode: 4, opBinBytes: 4,
	opFrame: 8, opBinFloat: 8, opBinUnicode8: 8, opBinBytes8: 8, opByteArray8: 8,
}

// activeOpcodes reach outside the file, or run code.
var activeOpcodes = map[byte]string{
	'R': "REDUCE", 'b': "BUILD", 'i': "INST", 'o': "OBJ", 'P': "PERSID", 'Q': "BINPERSID", 0x81: "NEWOBJ",
	0x82: "EXT1", 0x83: "EXT2", 0x84: "EXT4", 0x92: "NEWOBJ_EX", 0x97: "NEXT_BUFFER", 0x98: "READONLY_BUFFER",
}

// step carries out any opcode but STOP.
func (m *machine) step(op byte, arg uint64) {
	switch op {
	case opProto:
		if arg > 5 {
			m.fail(fmt.Errorf("pickle protocol %d is newer than 5, the last that can be read", arg))
		}
	case opFrame: // only a hint for buffering
	case opNone, opNewTrue, opNewFalse, opBinFloat:
		m.create(object{kind: Other})
	case opBinInt1, opBinInt2:
		m.create(object{kind: Natural, n: arg})
	case opBinInt:
		m.create(signed(int64(int32(arg))))
	case opLong1, opLong4:
		m.create(long(m.read(arg)))
	case opShortBinUnicode, opBinUnicode, opBinUnicode8:
		text := string(m.read(arg))
		m.spend(len(text) + stringCost)
		m.create(object{kind: String, n: uint64(m.doc.strings.Add(text))})
	case opShortBinBytes, opBinBytes, opBinBytes8, opByteArray8:
		m.read(arg)
		m.create(object{kind: Other})
	case opEmptyList, opEmptyTuple, opEmptySet:
		m.container(List, nil)
	case opEmptyDict:
		m.container(Dict, nil)
	case opTuple1, opTuple2, opTuple3:
		m.container(List, m.pop(int(op-opTuple1)+1))
	case opTuple, opFrozenSet:
		m.container(List, m.popMark())
	case opAppend:
		m.extend(List, m.pop(1))
	case opAppends, opAddItems:
		m.extend(List, m.popMark())
	case opSetItem:
		m.extend(Dict, m.pop(2))
	case opSetItems:
		m.extend(Dict, m.popMark())
	case opMark:
		m.mark()
	case opPop: // like POP_MARK, for tuples that contain themselves
		m.pop(1)
	case opPopMark:
		m.popMark()
	case opMemoize:
		m.remember(uint64(m.memo.Len()))
	case opBinPut, opLongBinPut:
		m.remember(arg)
	case opBinGet, opLongBinGet:
		m.recall(arg)
	default:
		m.fail(m.refusal(op))
	}
}

func (m *machine) refusal(op byte) error {
	var module, name string
	switch active, known := activeOpcodes[op]; {
	case known:
		return fmt.Errorf("%w: it has the instruction %s", ErrCode, active)
	case op == opGlobal:
		module, name = m.word(), m.word()
	case op == opStackGlobal:
		if names := m.pop(2); names != nil {
			module, name = Value{m.doc, names[0]}.Text(), Value{m.doc, names[1]}.Text()
		}
	default:
		return fmt.Errorf("%w: 0x%02x is no instruction for plain data in protocols 2 to 5", errDamaged, op)
	}
	return fmt.Errorf("%w: it names the class or function %s", ErrCode, input.Excerpt(module+"."+name))
}

func signed(n int64) object {
	if n < 0 {
		return object{kind: Negative, n: uint64(n)}
	}
	return object{kind: Natural, n: uint64(n)}
}

// long reads little-endian two's complement.
func long(data []byte) object {
	switch {
	case len(data) == 9 && data[8] == 0:
		return object{kind: Natural, n: littleEndian(data[:8])}
	case len(data) > 8:
		return object{kind: Other}
	}
	unused := 64 - 8*len(data)
	return signed(int64(littleEndian(data)<<unused) >> unused)
}

func littleEndian(data []byte) (n uint64) {
	for i, b := range data {
		n |= uint64(b) << (8 * i)
	}
	return n
}
