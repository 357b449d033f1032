"""One file a command. Each checks what it can before it imports TensorFlow, which takes seconds."""
