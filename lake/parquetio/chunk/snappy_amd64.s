//go:build !purego

#include "textflag.h"

// The columns of tags.
#define MASK   0(R12)(AX*8)
#define HIGH   2048(R12)(AX*8)
#define LEAST  4096(R12)(AX*8)
#define SIZE   6144(R12)(AX*8)
#define LENGTH 8192(R12)(AX*8)

// COPIED points R14 at a copy's bytes, given the number after its tag in CX.
#define COPIED \
	MOVQ DI, R14   \
	SUBQ CX, R14   \
	SUBQ HIGH, R14 \
	CMPQ R14, R8   \
	JLT  done

#define MOVE(at) \
	MOVOU at(R14), X0 \
	MOVOU X0, at(DI)

// SHORT has the tag in AX. Finding the next is the longest chain of dependent
// steps, so it is loaded both as a literal's and as a copy's, before the kind is used.
#define SHORT \
	MOVL    (SI), CX          \
	ANDQ    MASK, CX          \
	CMPQ    CX, LEAST         \
	JLT     longer            \
	COPIED                    \
	MOVL    AX, BX            \
	SHRL    $2, BX            \
	MOVBLZX 1(SI)(BX*1), BX   \
	MOVL    AX, DX            \
	ANDL    $3, DX            \
	MOVBLZX (SI)(DX*1), DX    \
	CMOVLEQ BX, DX            \
	CMOVQEQ SI, R14           \
	MOVE(0)                   \
	ADDQ    SIZE, SI          \
	ADDQ    LENGTH, DI        \
	MOVL    DX, AX

// MARGIN is more than three short elements and a longer one can reach.
#define MARGIN 128

// func expandShort(dst, src []byte, in, out int) (int, int)
TEXT ·expandShort(SB), NOSPLIT, $0-80
	MOVQ dst_base+0(FP), R8
	MOVQ dst_len+8(FP), R9
	MOVQ src_base+24(FP), R10
	MOVQ src_len+32(FP), R11
	MOVQ in+48(FP), SI
	MOVQ out+56(FP), DI
	LEAQ 1(R10)(SI*1), SI // The byte after the next tag.
	ADDQ R8, DI           // The next byte of output.
	LEAQ -MARGIN(R10)(R11*1), R11
	LEAQ -MARGIN(R8)(R9*1), R9
	LEAQ ·tags(SB), R12

start:
	CMPQ    SI, R11
	JGE     done
	MOVBLZX -1(SI), AX

loop:
	CMPQ SI, R11
	JGE  done
	CMPQ DI, R9
	JGE  done
	SHORT
	SHORT
	SHORT
	SHORT
	JMP  loop

longer:
	// What is left to Go has no length, or a distance below 16.
	CMPQ  LENGTH, $0
	JEQ   done
	TESTB $3, AX
	JEQ   move
	MOVQ  CX, DX
	ADDQ  HIGH, DX
	CMPQ  DX, $16
	JLT   done

move:
	COPIED
	TESTB   $3, AX
	CMOVQEQ SI, R14
	MOVE(0)
	MOVE(16)
	MOVE(32)
	MOVE(48)
	ADDQ SIZE, SI
	ADDQ LENGTH, DI
	JMP  start

done:
	SUBQ R10, SI
	DECQ SI
	SUBQ R8, DI
	MOVQ SI, ret+64(FP)
	MOVQ DI, ret1+72(FP)
	RET
