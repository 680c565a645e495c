"""Models that come from transformers, diffusers, peft, timm and open_clip."""

from gpulint.libraries.words import words

MODEL_METHODS = words(
    # transformers
    "generate can_generate from_pretrained save_pretrained push_to_hub tie_weights resize_token_embeddings "
    "get_input_embeddings set_input_embeddings get_output_embeddings get_encoder get_decoder get_text_features "
    "get_image_features gradient_checkpointing_enable gradient_checkpointing_disable enable_input_require_grads "
    "num_parameters get_memory_footprint prepare_inputs_for_generation "
    # diffusers
    "encode decode enable_gradient_checkpointing disable_gradient_checkpointing register_to_config save_config "
    "enable_xformers_memory_efficient_attention set_attn_processor save_attn_procs load_attn_procs enable_slicing "
    "enable_tiling save_lora_adapter load_lora_adapter fuse_lora "
    # peft
    "add_adapter set_adapter load_adapter disable_adapter disable_adapters enable_adapters merge_and_unload "
    "merge_adapter unmerge_adapter get_base_model print_trainable_parameters "
    # timm and open_clip
    "forward_features forward_head get_classifier reset_classifier no_weight_decay set_grad_checkpointing "
    "get_intermediate_layers encode_image encode_text lock_image_tower lock_text_tower"
)
"""The commonly used ones that `nn.Module` lacks."""
ADAPTER_PACKAGES = words("peft loralib minlora opendelta adapters lycoris")
"""They freeze the model that they are given, all but the adapters."""
MODEL_FACTORIES = words("from_pretrained from_config from_unet get_peft_model create_model instantiate")
"""Each returns one object, which is a module if it is a model at all. `instantiate` is Hydra's."""
ADDS_ADAPTER = words("add_adapter")
"""The new weights are trainable, also in a frozen model."""
MEMBER_READERS = dict.fromkeys(words("get_peft_model_state_dict set_peft_model_state_dict", "peft."), "peft_config")
"""Functions that always read this member from their `model`, and do not unwrap it."""
