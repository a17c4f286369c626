	.text
	.globl f
	.type f, @function
	.p2align 4
f:
	.intel_syntax noprefix
	.cfi_startproc
	blsr eax, edi
	ret
	.cfi_endproc
	.att_syntax
	.size f, .-f
	.section .note.GNU-stack,"",@progbits
